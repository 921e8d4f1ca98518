"""What to run: a router, or a single model where that is as good. And which models can go."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gar.data import place_of
from gar.metrics import Bootstrap, interval, summarise
from gar.policies import Backtest, Cascade, Policy, Price, Result
from gar.policies.certificate import Certificate, PairedTest
from gar.policies.price import SWEPT
from gar.router import GarSettings

TODAY, RECOMMENDED, NO_MARGIN = "Today", "Recommended", "GAR-Price, no margin"  # rows of the table
LEAST_SAVING = 0.02  # a router that saves less than this over one model is not worth running
LEAST_SHARE = 0.01  # of the requests: a model that never gets this much is not worth hosting


@dataclass(frozen=True)
class Recommendation:
    """`run` is what the recommended setting did on the log."""

    name: str  # a policy's label, or a model and its region
    headline: str
    reason: str
    run: Result
    routed: bool
    notes: tuple[str, ...] = ()  # what fitting the router chose, or could not reach


def recommend(
    backtest: Backtest,
    settings: GarSettings,
    tuned: Policy,
    routed: Result,
    fitted: Result,
    today: Result,
) -> Recommendation:
    """The router, unless one model meets the same demands and cannot be shown to emit more; or today does.

    `tuned` is the router as `gar.fit` gives it, and `routed` is its score with no query tuned on. `fitted`
    is what that router does on its own log. It is no score, but shows whether the router saves at all: where
    queries look alike, the folds' routers may split between two models by chance, and it takes just one.
    """
    advice, name = _advice(backtest, settings, tuned, routed, fitted, today), backtest.choices.today_placed
    if advice.name == name or not _today_will_do(backtest, settings, advice.run, today):
        return advice
    if advice.routed and tuned.certificate is not None and not tuned.certificate.holds:
        reason = _uncertified(tuned.certificate)
    elif not summarise({"": advice.run}, today).iloc[0]["saving_low"] > 0:
        reason = "On this log, neither routing nor one model keeps the target for clearly less carbon."
    else:
        return advice
    return Recommendation(name, f"Keep what you run today: {name}", reason, today, False)


def _today_will_do(backtest: Backtest, settings: GarSettings, other: Result, today: Result) -> bool:
    """Whether the target is one that today meets by being today, and it breaks no limit."""
    choices = backtest.choices
    caps, used = dict(zip(choices.places, choices.caps, strict=True)), Counter[str]()
    for model in choices.today_models:
        used[place_of(model.region)] += choices.mix.shares[model.name]  # type: ignore[assignment]
    return bool(
        settings.keeps_today
        and (settings.keep or 1) <= 1 <= (settings.max_cost or 1)
        and all(share <= caps.get(place, 0) + 1e-9 for place, share in used.items())
        and (not settings.latency_ms or np.mean(today.latency_ms <= settings.latency_ms) >= 0.95)
        and (not settings.tau or today.violated.mean() <= other.violated.mean())
    )


def _uncertified(certificate: Certificate) -> str:
    return (
        f"Nothing can be certified for routing: {certificate.queries:,} queries cannot show that it "
        f"keeps an accuracy of {certificate.target:.1%}{' for less carbon' * certificate.emits_more}. "
        f"{certificate.remedy}"
    )


def _advice(
    backtest: Backtest, settings: GarSettings, tuned: Policy, routed: Result, fitted: Result, today: Result
) -> Recommendation:
    label, certificate = tuned.label, tuned.certificate
    uncertified = certificate is not None and not certificate.holds
    single = _cheapest_single(backtest, settings, tuned, routed, today)
    if uncertified:
        assert certificate is not None
        reason = _uncertified(certificate)
        if single is None:
            reason += " No single model can be shown to meet the target and the limits either."
            headline = "The target cannot be promised: use the most accurate model that meets the limits"
            run = backtest.replay(tuned) if tuned.price is None else routed
            if np.array_equal(run.carbon_g, today.carbon_g):
                name = backtest.choices.today_placed
                headline = f"The target cannot be promised: keep what you run today, {name}"
                return Recommendation(name, headline, reason, today, False)
            return Recommendation("Most accurate within limits", headline, reason, run, True)
    elif single is None:
        reason = "No single model does as well within the limits."
        return Recommendation(label, f"Route with {label}", reason, routed, True, tuned.notes)

    item = backtest.choices.items[single.choice[0]]
    name = f"{item.name} in {item.region}"
    if not uncertified:
        over = summarise({label: routed}, single).iloc[0]
        saves = over["saving_low"] > 0 and over["saving"] >= LEAST_SAVING
        if saves and fitted.carbon_g.mean() <= (1 - LEAST_SAVING) * single.carbon_g.mean():
            reason = (
                f"Routing emits {over['saving']:.0%} less than the best single model that would do, {name}."
            )
            return Recommendation(label, f"Route with {label}", reason, routed, True, tuned.notes)
        meets = "meets the target" if certificate else "is at least as accurate"
        reason = (
            f"A single model is as good as routing: {name} {meets}, and on this log routing shows no clear "
            f"saving of {LEAST_SAVING:.0%} or more over it."
        )
        if saves:
            reason += (
                " Its saving in the table comes from chance differences between parts of the log, and the "
                "router that is fitted on the whole log does not make it."
            )
    same = name == backtest.choices.today_placed
    headline = f"Keep what you run today: {name}" if same else f"Use one model: {name}"
    return Recommendation(name, headline, reason, single, False, () if uncertified else tuned.notes)


def cascade_wins(tuned: Policy, runs: Mapping[str, Result]) -> bool:
    """Whether GAR-Cascade keeps the promise too, for clearly less carbon than GAR-Price."""
    run = runs[Cascade.label]
    if tuned.certificate is None or run.correct.mean() < tuned.certificate.target:
        return False
    over = summarise({"": run}, runs[Price.label]).iloc[0]
    return bool(over["saving_low"] > 0 and over["saving"] >= LEAST_SAVING)


def _cheapest_single(
    backtest: Backtest, settings: GarSettings, tuned: Policy, routed: Result, today: Result
) -> Result | None:
    """The choice that emits least, of those that could take all the traffic in the router's place."""
    choices = backtest.choices
    scores = today.correct[:, None] if tuned.keeps_today else backtest.correct
    test = PairedTest(scores, settings.keep, settings.accuracy, settings.confidence)
    accuracies = backtest.correct.mean(axis=0)
    feasible = settings.limits.feasible(backtest.estimates)
    budget = settings.budget_g if "budget_g" in tuned.options() else None
    allowed, most_usd = backtest.estimates.allowed, np.inf
    if settings.max_cost is not None:
        most_usd = settings.max_cost * today.cost_usd.mean() * (1 + 1e-9)
    for choice in np.argsort(backtest.carbon_g.mean(axis=0), kind="stable"):
        run = backtest.score(np.full(len(backtest), choice))
        if tuned.certificate is None:
            accurate = accuracies[choice] >= routed.correct.mean() - 1e-12
        else:  # the model that `keep` is a share of needs no proof
            is_kept = accuracies[choice] >= tuned.certificate.best_accuracy - 1e-12
            if tuned.keeps_today:
                is_kept = tuned.certificate.stays and not choices.not_today[choice]
            shown = accuracies[choice] >= tuned.certificate.target - 1e-12 and test.margin(run.correct) >= 0
            accurate = shown or (is_kept and settings.accuracy is None)
        breaks_a_limit = (
            choices.caps[choices.region[choice]] < 1
            or (allowed is not None and not allowed[:, choice].all())
            or run.cost_usd.mean() > most_usd
            or (settings.latency_ms and np.mean(run.latency_ms <= settings.latency_ms) < 0.95)
            or (budget and run.carbon_g.mean() > max(budget, routed.carbon_g.mean()))
            or (
                settings.tau
                and feasible is not None
                and (~feasible[:, choice]).mean() > routed.violated.mean()
            )
        )
        if accurate and not breaks_a_limit:
            return run
    return None


def model_verdicts(backtest: Backtest, priced: Policy, recommended: Result) -> pd.DataFrame:
    """A row for each model, alone in its cleanest uncapped region, and whether it is ever worth using.

    It never is if GAR-Price hardly picks it at any price, or if another model is no worse in accuracy and
    in carbon, and dropping it is no clear loss at any price. One that takes most of the recommended
    traffic is always worth using, and so is one that a recommended cascade calls.
    """
    choices, bootstrap = backtest.choices, Bootstrap(len(backtest))
    names, carbon = choices.pool.names, backtest.carbon_g.mean(axis=0)
    accuracy, capped = backtest.correct.mean(axis=0), np.take(choices.caps, choices.region) < 1
    policies = list(priced.over("price", SWEPT[::4]).values())
    runs = [backtest.replay(policy) for policy in policies]
    shares = pd.DataFrame(
        [{name: run.asked(m).mean() for m, name in enumerate(names)} for run in (recommended, *runs)]
    )
    used, most = shares.iloc[0], shares.max()
    needed_from = LEAST_SHARE if recommended.calls.max() > 1 else 0.5  # a cascade may want a second opinion
    rows, allowed = {}, backtest.estimates.allowed
    for model in dict.fromkeys(choices.model.tolist()):
        own = choices.model == model
        choice = int(min(np.flatnonzero(own), key=lambda one: (capped[one], carbon[one])))
        no_worse = ~own & (accuracy >= accuracy[choice]) & (carbon <= carbon[choice])
        better = np.flatnonzero(no_worse & ((accuracy > accuracy[choice]) | (carbon < carbon[choice])))
        never = None
        needed = allowed is not None and not allowed[:, ~own].any(axis=1).all()
        if most[names[model]] < LEAST_SHARE:
            never = f"it gets under {LEAST_SHARE:.0%} of the requests at any setting"
            limits = ["latency"] * bool(priced.latency_ms) + ["the bill"] * bool(priced.max_cost)
            never += f" within the limit on {' and on '.join(limits)}" * bool(limits)
        elif len(better) and used[names[model]] < needed_from and not _missed(backtest, own, policies, runs):
            other = choices.items[better[accuracy[better].argmax()]].name
            never = f"{other} is as accurate or more, for no more carbon, and routing is as good without it"
        if needed and (never or used[names[model]] < LEAST_SHARE):
            never, verdict = None, "Worth using, since some requests can go to no other model."
        elif never:
            verdict = f"Never worth using: {never}."
        elif used[names[model]] >= LEAST_SHARE:
            verdict = "Worth using."
        else:
            verdict = "Worth using only at another target."
        rows[names[model]] = (
            {"region": choices.items[choice].region}
            | interval("accuracy", bootstrap.means(backtest.correct[:, choice]))
            | interval("carbon_g", bootstrap.means(backtest.carbon_g[:, choice]))
            | {"cost_usd": backtest.cost_usd[:, choice].mean()}
            | {"share": used[names[model]], "worth_using": never is None, "verdict": verdict}
        )
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")


def _missed(backtest: Backtest, dropped: np.ndarray, policies: list[Any], runs: list[Result]) -> bool:
    """Whether, without some choices, any price gives more violations or clearly less for its carbon."""
    left = np.broadcast_to(~dropped, backtest.correct.shape)
    if (allowed := backtest.estimates.allowed) is not None:
        left = np.where((left & allowed).any(axis=1, keepdims=True), left & allowed, allowed)
    without = backtest.believing(allowed=left)
    unit = np.ravel(backtest.estimates.unit_g)
    for policy, run in zip(policies, runs, strict=True):
        other = without.replay(policy)
        loss = run.correct - other.correct - policy.price * (run.carbon_g - other.carbon_g) / unit
        # 2.5 standard errors, not 2, since several prices are tried.
        clear = loss.mean() > 2.5 * loss.std() / np.sqrt(len(loss)) + 1e-12
        if clear or other.violated.mean() > run.violated.mean() + LEAST_SHARE:
            return True
    return False
