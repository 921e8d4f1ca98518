"""The experiments of docs/constants.md, one function for each. They score on held-out queries."""

import logging
import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import gar
from benchmarks.ceiling import arrivals
from gar.data.duplicates import originals
from gar.data.gaps import with_failures
from gar.data.imputation import prepare
from gar.frontier import Curve, at_equal_accuracy, policy_curve
from gar.grid import FixedGrid
from gar.policies import Backtest, Budget, Cascade, Policy, Price, PrimalDual, Result, Target
from gar.policies.cascade.planner import LENGTH_DRIFT
from gar.policies.ceiling import Ceiling
from gar.policies.dispatch import Dispatcher
from gar.router.fitting import Trial, choices_for, predictor_for
from gar.studies import TRACED_ZONES
from workbench.situations import OPENINGS
from workbench.waiting import CHOSEN_ON

QUERIES = 3000  # at most, of each study
MATHS = {"zeroeval": "math-l5", "mmlu-pro": "math"}
JUDGE = "gar/estimators/judge"
CELLS = ("correct", "output_tokens", "latency_ms")
Measures = dict[str, float]
logging.getLogger("gar.ceiling").setLevel(logging.ERROR)


@dataclass
class Case:
    """One study. The seed shuffles the folds and the order of requests, but not which are held out."""

    name: str
    seed: int
    changed: str  # the file that has an edited constant
    fits: dict[Any, bytes]  # pickled, since each run has classes of its own

    def __post_init__(self) -> None:
        self.study, train, test = self._kept(self.name, False, self._loaded)
        self.rng, self.pool = np.random.default_rng(self.seed), self.study.standard_pool
        self.train, self.test = (log[self.rng.permutation(len(log))] for log in (train, test))

    def _loaded(self) -> tuple[Any, gar.Log, gar.Log]:
        study = gar.load_study(self.name)
        log = study.log[np.sort(np.random.default_rng(0).permutation(len(study.log))[:QUERIES])]
        log = log.replace(queries=log.queries.replace(parsed=None, parsed_by=None))
        train, test = replace(study, log=log).split()
        return replace(study, log=log[:0]), train, test[test.complete]

    def _kept(self, key: Any, stale: bool, make: Callable[[], Any]) -> Any:
        if stale:
            return make()
        if key not in self.fits:
            self.fits[key] = pickle.dumps(make())
        return pickle.loads(self.fits[key])

    def trial(self, name: str = "", log: gar.Log | None = None, policy: type[Policy] = Price) -> Trial:
        """Fitted again only if the edited constant can touch the estimators."""

        def fit() -> Trial:
            train, predictor = self.train if log is None else log, predictor_for(policy, latency=None)
            return Trial.of(train, choices_for(train, self.pool, self.study.grid), predictor, test=self.test)

        stale = self.changed and not self.changed.startswith(("gar/policies", "gar/grid", JUDGE))
        return self._kept((self.name, self.seed, name), bool(stale), fit)

    def judged(self) -> Trial:
        stale = self.changed.startswith(JUDGE)
        return self._kept((self.name, self.seed, "judged"), stale, lambda: self.trial().serving(Cascade))

    def stream(self, test: Backtest, requests: int = 5000) -> Backtest:
        """Each query as often as the others, in a random order."""
        return test[self.rng.permutation(np.arange(len(test)).repeat(requests // len(test)))]


def _scores(test: Backtest, policy: Policy) -> Measures:
    run = test.replay(policy)
    return {"carbon": run.carbon_g.sum() / test.largest().carbon_g.sum(), "accuracy": run.correct.mean()}


def _tuned(trial: Trial, policy: Policy) -> Measures:
    return _scores(trial.test, trial.train.tune(policy))


def _frontier(curve: Curve, test: Backtest) -> Measures:
    draws = at_equal_accuracy({"": curve}, test)[""]
    return {"frontier carbon": np.sqrt(draws[0.95][0] * draws[0.9][0])}


def estimators(case: Case) -> Measures:
    trial = case.trial()
    return _frontier(policy_curve(trial.test, Price()), trial.test) | _tuned(trial, Price())


def latency(case: Case) -> Measures:
    predicted = predictor_for(Price).fit(case.train, case.pool).predict(case.test.queries)
    return {"coverage": np.mean(case.test.latency_ms <= predicted.latency_ms)}


def certificate(case: Case) -> Measures:
    return _tuned(case.trial(), Price())


def each_task(case: Case) -> Measures:
    return _tuned(case.trial(), Price(per_task=True, keep=0.9))


def today(case: Case) -> Measures:
    length, pool = case.train.queries.prompt_tokens(), case.pool
    served_by = np.where(length > np.median(length), pool.largest.name, pool.smallest.name).astype(object)
    trial = case.trial("today", case.train.replace(served_by=served_by))
    return _tuned(trial, Price(keep=1.0, keep_of="today"))


def new_task(case: Case) -> Measures:
    new = MATHS[case.name]
    trial = case.trial("new task", case.train[case.train.queries.dataset != new])
    policy, test, measures = trial.train.tune(Price()), trial.test, {}
    known, unknown = test[test.dataset != new], test[test.dataset == new].untagged()
    for name, part in {"false alarms": known, "caught": unknown}.items():
        policy.screen().mark(e := part.estimates[:])
        measures[name] = 0.0 if e.doubt is None else np.mean(e.doubt > 0)
    return _scores(known, policy) | measures


def shifts(case: Case) -> Measures:
    trial = case.trial()
    policy, test = trial.train.tune(Price()), trial.test
    one = test.dataset == MATHS[case.name]
    dirt = test.choices.grams_per_wh(test.log.queries.timestamp)[:, 0]
    measures = _scores(test, policy)
    for name, last in {"one task": one, "dirty hours": dirt > np.quantile(dirt, 0.75)}.items():
        measures[name] = test[np.argsort(last, kind="stable")].replay(policy).correct[-last.sum() :].mean()
    return measures


def cascade(case: Case) -> Measures:
    trial, prices = case.judged(), (0.1, 0.3, 1.0)
    curve = Curve.of(prices, (trial.test.replay(trial.train.tune(Cascade(price=one))) for one in prices))
    net = curve.accuracy[0] - curve.knob * curve.carbon_g[0] / trial.test.largest().carbon_g.mean()
    return _frontier(curve, trial.test) | {"net accuracy": net.mean()} | _tuned(trial, Cascade())


def answer_lengths(case: Case) -> Measures:
    trial, measures = case.judged(), {}
    policy, usual = trial.train.tune(Cascade(price=0.1)), trial.test
    longer = usual.replace(answers=usual.answers._replace(tokens=1.5 * usual.answers.tokens))
    for name, test in {"false alarms": usual, "caught": longer}.items():
        dispatcher, drifted = Dispatcher(policy, test.choices, test.judge), []
        for start in range(0, len(test), 20):
            policy.play(test[start : start + 20], dispatcher)
            drifted.append(abs(dispatcher.planner.longer) > LENGTH_DRIFT)
        measures[name] = np.mean(drifted)
    return measures


def _budgeted(case: Case, kind: Any, share: float = 0.5, **options: Any) -> Measures:
    trial = case.trial()
    budget_g = share * trial.train.largest().carbon_g.mean()
    run = case.stream(trial.test).replay(trial.train.tune(kind(budget_g=budget_g, **options)))
    over = {} if options else {"windows over": run.windows_over(budget_g, 100)}
    return {"spent": run.carbon_g.mean() / budget_g, **over, "accuracy": run.correct.mean()}


def budget(case: Case) -> Measures:
    return _budgeted(case, Budget)


def yearly_budget(case: Case) -> Measures:
    return _budgeted(case, Budget, window=None)


def gar_pd(case: Case) -> Measures:
    return _budgeted(case, PrimalDual)


def gar_target(case: Case) -> Measures:
    return _tuned(case.trial("paper", case.train[:500], Target), Target(keep=0.9))


def region_caps(case: Case) -> Measures:
    trial = case.trial().placed(case.pool.placed(*TRACED_ZONES))
    settings = gar.GarSettings(region_caps=dict.fromkeys(TRACED_ZONES, 0.3))
    policy, test = trial.train.workload(settings).tune(Price()), case.stream(trial.test.workload(settings))
    swapped = FixedGrid(dict(zip(TRACED_ZONES, test.choices.grid.mean(TRACED_ZONES)[::-1], strict=True)))
    other = test.replace(choices=choices_for(case.train, test.pool, swapped, **settings.siting))
    return _scores(test, policy) | {"new-grid carbon": _scores(other, policy)["carbon"]}


def ceiling(case: Case) -> Measures:
    trial = case.trial()
    policy, test = trial.train.tune(Price()), case.stream(trial.test, 2500).untimed()
    free = test.replay(policy)

    def month(shape: str, demand: float, mean: bool = False) -> Result:
        most_g, timed = free.carbon_g.sum() / demand, test.believing(time=arrivals(shape, 201, len(test)))
        limit = (None, "month", most_g / len(test)) if mean else (most_g / 1000, "month")
        return policy.play(timed, Dispatcher(policy, test.choices, None, Ceiling(policy, *limit)))

    tight = Result.merged([month("growth", 1.3), month("burst", 1.3), month("cycles", 1.3, True)], np.hstack)
    return {
        "spent": 1.3 * tight.carbon_g.mean() / free.carbon_g.mean(),
        "accuracy": tight.correct.mean(),
        "needless changes": np.mean(month("burst", 0.9).choice != free.choice),
    }


def waiting(case: Case) -> Measures:
    test, hours = case.stream(case.trial().test), np.arange("2024-01", "2024-12-30", dtype="M8[h]")
    hours = hours[~np.isin(hours.astype("M8[M]").astype(int) % 12 + 1, CHOSEN_ON)]
    times = case.rng.choice(hours, len(test)).astype("M8[s]").astype(float)
    test, grams = test.replace(log=test.log.replace(queries=test.log.queries.replace(timestamp=times))), 0
    for zone in TRACED_ZONES:
        there = test.workload(pool=case.pool.placed(zone))
        grams += np.array([one.replay(Price(price=0.0)).carbon_g.sum() for one in (there, there.waiting())])
    return {"saving": 1 - grams[1] / grams[0]}


def copies(case: Case) -> Measures:
    def merged(log: gar.Log) -> int:
        return len(log) - len(np.unique(originals(log)))

    log = case.test[np.arange(100).repeat(len(OPENINGS))]
    reworded = [
        opening + " ".join(word for word in prompt.split() if case.rng.random() > 0.25)
        for opening, prompt in zip(OPENINGS * 100, log.queries.prompt, strict=True)
    ]
    log = log.replace(queries=log.queries.replace(prompt=np.array(reworded, dtype=object)))
    return {"caught": merged(log) / (len(log) - 100), "false alarms": merged(case.test) / len(case.test)}


def missing_scores(case: Case) -> Measures:
    log, model = case.test[:500], int(case.test.correct.mean(axis=0).argmin())
    length = log.output_tokens.sum(axis=1).argsort().argsort() / len(log)

    def failed(chance: Any) -> bool:
        blank = (case.rng.random(len(log)) < chance)[:, None] & (np.arange(len(log.models)) == model)
        cells = {name: np.where(blank, np.nan, getattr(log, name)) for name in CELLS}
        gappy = with_failures(log.replace(unrun=(), **cells), case.pool.largest.name)
        return log.models[model] not in gappy.unrun

    shares = np.linspace(0.05, 0.75, 30)
    caught = [failed(share + (length - 0.5) * min(share, 0.4)) for share in shares]
    return {"caught": np.mean(caught), "false alarms": np.mean([failed(share) for share in shares])}


def missing_tokens(case: Case) -> Measures:
    blank = np.full(case.train.correct.shape, np.nan)
    log = prepare(case.train.replace(output_tokens=blank, energy_wh=blank, latency_ms=blank), case.pool)[0]
    return _tuned(case.trial("no tokens", log), Price())
