"""Choosing what a policy needs from a log, and `gar.fit`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from gar.budgeting import tune_budget
from gar.certificate import Certificate
from gar.certify import certify
from gar.choices import Choices
from gar.errors import GarError
from gar.evidence import FOLDS, OURS, PAPER, Evidence, Progress, Recipe
from gar.files import StrPath
from gar.floors import search_floor, search_floors
from gar.forecast import Forecaster
from gar.grid import FixedGrid, Grid
from gar.log import Log
from gar.metrics import macro_accuracy
from gar.policies import POLICIES, Budget, Fixed, MostAccurate, Policy, Price, Target, from_settings
from gar.pool import ModelPool
from gar.replay import Workload
from gar.router import GARRouter
from gar.settings import DEFAULT_BUDGET_SHARE, DEFAULT_KEEP, POLICY_OPTIONS, GarSettings
from gar.standins import prepare
from gar.tolls import with_tolls

CAP_QUANTILE = 0.9  # GAR-Fixed's cap, if none is given, is this quantile of plain GAR's requests

GridLike = Grid | Mapping[str, float] | StrPath | Sequence[StrPath] | None


class Tuned(NamedTuple):
    policy: Policy
    certificate: Certificate | None = None
    notes: tuple[str, ...] = ()  # each default that was chosen, and each target that was out of reach


def fit(
    log: Log,
    pool: ModelPool,
    settings: GarSettings | StrPath | None = None,
    *,
    grid: GridLike = None,
    recipe: Recipe | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> GARRouter:
    """Fit estimators on a log, tune the policy on out-of-fold forecasts, and give the router.

    `options` are those of `GarSettings`, and override `settings`, which may be a saved file. `grid` is a
    `Grid`, trace files, or a dict of intensities. The paper's policies get the paper's estimators unless a
    `recipe` says otherwise. `router.notes` lists every stand-in and default that was used.
    """
    if not isinstance(log, Log) or not isinstance(pool, ModelPool):
        raise GarError("gar.fit takes gar.read_log(...) and gar.ModelPool.from_file(...).")
    settings, grid = as_settings(settings, **options), as_grid(grid)
    recipe = recipe or recipe_for(settings)
    log, pool = prepare(log, pool, grid, settings.seed)
    Choices(pool, settings, grid, 1.0)  # a bad region is refused before the slow part

    tell = progress or (lambda done, total: None)
    evidence = Evidence.cross_fit(log, pool, grid, recipe, settings.seed, lambda k, _: tell(k, FOLDS + 2))
    forecaster = recipe.fit(log, pool)
    tell(FOLDS + 1, FOLDS + 2)
    fitted = Evidence.held_out(forecaster, log, grid, evidence.reference_wh) if _certifies(settings) else None
    router = build_router(forecaster, evidence, settings, tune(evidence, settings, fitted))
    tell(FOLDS + 2, FOLDS + 2)
    return router


def build_router(f: Forecaster, evidence: Evidence, settings: GarSettings, tuned: Tuned) -> GARRouter:
    """A router from estimators that are already fitted, and a policy that was tuned on `evidence`."""
    return GARRouter(
        evidence.pool, f.accuracy, f.latency, f.carbon, settings=settings, policy=tuned.policy,
        grid=evidence.grid, length_estimator=f.length, features=f.features,
        reference_wh=evidence.reference_wh, certificate=tuned.certificate,
        notes=(*evidence.log.notes, *tuned.notes, *settings.unused()),
    )  # fmt: skip


def as_settings(settings: GarSettings | StrPath | None = None, **options: Any) -> GarSettings:
    """Settings, or their file, with `options` over them. A budget with no policy named means GAR-Budget."""
    base = GarSettings.load(settings) if isinstance(settings, str | PathLike) else settings or GarSettings()
    merged = base.replace(**options)
    if merged.budget_g is not None and "policy" not in merged.model_fields_set:
        return merged.replace(policy="budget")
    return merged


def as_grid(grid: GridLike) -> Grid:
    if isinstance(grid, Grid):
        return grid
    if not grid or isinstance(grid, Mapping):
        return FixedGrid(grid or None)  # type: ignore[arg-type]
    from gar.grid import read_grid

    return read_grid(grid) if isinstance(grid, str | PathLike) else read_grid(*grid)


def recipe_for(settings: GarSettings) -> Recipe:
    return OURS if issubclass(POLICIES[settings.policy], Price) else PAPER


def tune(evidence: Evidence, settings: GarSettings, fitted: Evidence | None = None) -> Tuned:
    """The policy that the settings name, with all that they leave open chosen on the evidence.

    `fitted` is as for `certify`.
    """
    tuned = _tune(evidence, settings, fitted)
    return tuned._replace(policy=with_tolls(tuned.policy, evidence.workload(settings).estimates))


def _tune(evidence: Evidence, settings: GarSettings, fitted: Evidence | None) -> Tuned:
    if _certifies(settings):
        return _certified(evidence, settings, fitted)
    kind, workload = POLICIES[settings.policy], evidence.workload(settings)
    if kind is Target:
        return _with_floors(evidence, workload, settings)

    found: dict[str, Any] = {}
    notes = []
    plain = from_settings(Policy, settings)
    if kind in (Policy, Fixed) and settings.tau is None:
        search = search_floor(workload, plain, _target(settings, evidence.log.correct.mean(axis=0)))
        found["tau"] = search.tau
        how = "reaches" if search.reached else f"gives {search.accuracy:.3f}. No floor reaches"
        notes.append(f"tau = {search.tau:.3f} {how} an accuracy of {search.aim:.3f} on the log.")
    elif kind in (Policy, Fixed) and (settings.keep or settings.accuracy):
        notes.append("tau is given, so the accuracy target is not used.")
    if kind is Fixed and settings.c_cap is None:
        found["c_cap"] = cap = carbon_cap(workload, replace(plain, **found), CAP_QUANTILE)
        notes.append(f"c_cap = {cap:.3g} g, which {CAP_QUANTILE:.0%} of plain GAR's requests stay under.")
    if "budget_g" in POLICY_OPTIONS[settings.policy] and settings.budget_g is None:
        largest = workload.largest()
        found["budget_g"] = budget = max(DEFAULT_BUDGET_SHARE * float(largest.carbon_g.mean()), 1e-12)
        notes.append(f"The budget is {budget:.3g} g a request: {DEFAULT_BUDGET_SHARE:.0%} of always-largest.")
    policy = from_settings(kind, settings, **found)
    if isinstance(policy, Budget):
        policy, warnings = tune_budget(workload, policy)
        notes += warnings
    return Tuned(policy, None, tuple(notes))


def carbon_cap(workload: Workload, policy: Policy, quantile: float) -> float:
    """A quantile of the inflated carbon estimates of a policy's picks."""
    picked = workload.estimates.carbon_g[np.arange(len(workload)), workload.replay(policy).choice]
    return float((1 + policy.gamma_c) * np.quantile(picked, quantile))


def _target(settings: GarSettings, accuracies: np.ndarray) -> float:
    return settings.accuracy or (settings.keep or DEFAULT_KEEP) * float(np.max(accuracies))


def _certifies(settings: GarSettings) -> bool:
    return POLICIES[settings.policy] is Price and settings.price is None


def _certified(evidence: Evidence, settings: GarSettings, fitted: Evidence | None) -> Tuned:
    certificate = certify(evidence, settings, fitted)
    if certificate.price is None:
        accuracies = evidence.log.correct.mean(axis=0).tolist()
        return Tuned(from_settings(MostAccurate, settings, accuracies=accuracies), certificate)
    return Tuned(from_settings(Price, settings, price=certificate.price), certificate)


def _with_floors(evidence: Evidence, workload: Workload, settings: GarSettings) -> Tuned:
    macro = np.array([macro_accuracy(marks, workload.dataset) for marks in evidence.log.correct.T])
    target = _target(settings, macro)
    searches, pooled = search_floors(workload, from_settings(Policy, settings), target)
    floors = {tag: search.tau for tag, search in searches.items()}
    policy = from_settings(Target, settings, floors=floors, tau=pooled.tau)
    if pooled.reached:
        return Tuned(policy)
    reached = macro_accuracy(workload.replay(policy).correct, workload.dataset)
    note = f"No floors reach a macro accuracy of {target:.3f}. These come nearest, with {reached:.3f}."
    return Tuned(policy, None, (note,))
