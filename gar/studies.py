"""The studies that the notebooks run on, behind one loader."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from gar.baselines import always
from gar.errors import GarError, suggest
from gar.evidence import OURS, PAPER, Evidence, Recipe, Trial, folds
from gar.files import StrPath
from gar.grid import Grid
from gar.log import Log
from gar.memo import once
from gar.policies import Policy, PrimalDual, from_settings
from gar.pool import ModelMetadata, ModelPool
from gar.settings import DEFAULT_BUDGET_SHARE, DEFAULT_KEEP, GarSettings
from gar.standins import prepare
from gar.tuning import GridLike, as_grid, carbon_cap

STUDIES = ("demo", "mmlu-pro", "zeroeval")
TRACED_ZONES = ("DE", "GB", "CA-ON", "US-CAL-CISO", "US-MIDA-PJM", "US-TEX-ERCO")
HELD_OUT = 0.4

_REAL = (
    "Prompts and answers are real ({}). Energy and latency are modelled from each answer's length, with "
    "ML.ENERGY's measurements at batch 256. The hourly grid of 2024 is real (Electricity Maps, ODbL)."
)


@dataclass
class Study:
    """A prepared log, its pool and its grid. What is fitted on them is kept, so ask as often as you like."""

    name: str
    log: Log
    pool: ModelPool
    grid: Grid
    basis: str  # a few words for each figure: what is real, modelled or simulated
    description: str  # the same in full, with credit
    standard_region: str | None = "DE"
    stated: GarSettings = field(default_factory=GarSettings)
    _trials: dict[Recipe, Trial] = field(default_factory=dict, repr=False)
    _evidence: dict[Recipe, Evidence] = field(default_factory=dict, repr=False)

    @property
    def standard_pool(self) -> ModelPool:
        return self.pool.placed(self.standard_region) if self.standard_region else self.pool

    def split(self) -> tuple[Log, Log]:
        """60% of the queries to fit and tune on, and 40% to score on. Each part spans the whole period."""
        held_out = folds(self.log, count=10) < 10 * HELD_OUT
        return self.log[~held_out], self.log[held_out]

    def trial(self, recipe: Recipe = OURS) -> Trial:
        """Estimators fitted on the first part of `split`, with evidence from both parts."""
        if recipe not in self._trials:
            self._trials[recipe] = once(Trial.of, *self.split(), self.pool, self.grid, recipe)
        return self._trials[recipe]

    def standard(self, recipe: Recipe = OURS) -> Evidence:
        """The standard setting: five-fold out-of-fold forecasts for every query, all models in Germany."""
        if recipe not in self._evidence:
            self._evidence[recipe] = once(Evidence.cross_fit, self.log, self.standard_pool, self.grid, recipe)
        return self._evidence[recipe]

    def settings(self) -> GarSettings:
        """The limits for the paper's policies, chosen on the training part so that each one binds.

        tau leaves 5% of queries with no model above it, and L rules out the slowest model for 10%. The cap
        is over a fifth of GAR's picks. B is 65% of always-largest, or of GAR-PD unpriced if that is less.
        """
        train, s = self.trial(PAPER).train, self.stated
        e = train.workload().estimates
        if s.tau is None:
            s = s.replace(tau=min(_short(np.quantile(e.p.max(axis=1), 0.05)), 0.99))
        if s.latency_ms is None and not np.isnan(e.latency_ms).any():
            s = s.replace(latency_ms=_short((1 + s.gamma_l) * np.quantile(e.latency_ms, 0.9, axis=0).max()))
        workload = train.workload(s)
        unpriced = workload.replay(from_settings(PrimalDual, s, budget_g=np.inf, price=0.0))
        spend = min(always(train, self.pool.largest.name).carbon_g.mean(), unpriced.carbon_g.mean())
        cap = carbon_cap(workload, from_settings(Policy, s), 0.8)
        return s.replace(c_cap=_short(cap), budget_g=_short(DEFAULT_BUDGET_SHARE * spend), keep=DEFAULT_KEEP)

    def __repr__(self) -> str:
        return f"Study({self.name}: {len(self.log):,} queries, {len(self.pool)} models; {self.basis})"


def load_study(study: StrPath = "demo", pool: StrPath | None = None, grid: GridLike = None) -> Study:
    """A study by name, or your own log by its path, with its `pool` file and any `grid`.

    The real studies download about 80 MB once, and raise `gar.downloads.Unavailable` if they cannot.
    """
    if pool:
        from gar.readers import read_log

        return study_of(read_log(study), ModelPool.from_file(pool), grid, Path(study).stem)
    if study == "demo":
        return _demo()
    if study in STUDIES:
        return _real(str(study))
    raise GarError(f"There is no study {str(study)!r}. {suggest(str(study), STUDIES)} A log needs its pool.")


def study_of(log: Log, pool: ModelPool, grid: GridLike = None, name: str = "your log") -> Study:
    """A study of your own log. Its models stay in their own regions, in the standard setting too."""
    grid = as_grid(grid)
    log, pool = prepare(log, pool, grid)
    sources = "; ".join(dict.fromkeys(model.energy_source for model in pool))
    description = f"Marks are from the log. Energy: {sources}. {grid.describe(pool.region_names)}"
    return Study(name, log, pool, grid, "marks from the log, carbon modelled", description, None)


def _demo() -> Study:
    from gar.simulation import simulate_grid, simulate_log

    grid = simulate_grid()
    log, pool = prepare(simulate_log(ModelPool.default()), ModelPool.default(), grid)
    description = (
        "Queries, answers, latency and the hourly grid are simulated. Only the energy for each token "
        "(ML.ENERGY, batch 64) and each region's mean intensity (Electricity Maps) are real."
    )
    return Study("demo", log, pool, grid, "simulated data", description, stated=GarSettings(tau=0.7, L=2000))


def _real(name: str) -> Study:
    from gar import answers
    from gar.downloads import fetch
    from gar.grid import read_grid

    log, credit = (
        (answers.mmlu_pro(), "MMLU-Pro, by TIGER-Lab, Apache-2.0")
        if name == "mmlu-pro"
        else (answers.zeroeval(), "ZeroEval, by WildEval, Apache-2.0")
    )
    grid = read_grid(*(fetch(f"/{zone.replace('DE', 'DE-LU')}_2024_hourly.csv") for zone in TRACED_ZONES))
    models = (ModelMetadata.measured(m, ["DE"], batch=256, like=m.replace("3.5", "3")) for m in log.models)
    log, pool = prepare(log, ModelPool(models), grid)
    return Study(name, log, pool, grid, "real answers and grid, modelled energy", _REAL.format(credit))


def _short(value: float) -> float:
    return float(f"{value:.2g}")
