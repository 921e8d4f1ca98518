"""A backtest: a policy picks from the estimates, and is scored on what really happened."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from gar._utils import GarError
from gar.data import Log, ModelPool
from gar.estimators.judge import Judge
from gar.estimators.predictor import Prediction
from gar.grid.times import HOUR_S
from gar.policies.bill import bill_margin
from gar.policies.caps import with_shadow_prices
from gar.policies.choices import Choices
from gar.policies.dispatch import Dispatcher, Picks, Rule, refuse_nan
from gar.policies.estimates import Estimates
from gar.policies.result import Calls, Result, as_called

R = TypeVar("R", bound=Rule)


@dataclass(frozen=True, eq=False)
class Backtest:
    """Queries that every model answered, predicted by estimators that never saw them.

    A policy sees the `estimates`, and not the outcomes beside them. All are (queries, choices). Predicting is
    the slow part, so one backtest serves any number of policies, settings and regions.
    """

    log: Log
    choices: Choices
    prediction: Prediction
    bare: Prediction | None = None  # the same, had the queries come with no dataset tag
    in_sample: tuple[Prediction, Prediction | None] | None = None  # both, by the estimators fitted on all
    beliefs: Mapping[str, Any] = field(default_factory=dict)  # estimates that replace the predicted ones
    fold: np.ndarray | None = None  # the fold that each query was held out in, if it is a log's own
    judge: Judge | None = None  # this and the `Answers` that it has read are set by `judged`
    answers: Any = None

    @cached_property
    def estimates(self) -> Estimates:
        estimates = self.choices.estimates(self.prediction, self.log.queries)
        estimates.fold = self.fold
        return estimates.replace(**self.beliefs) if self.beliefs else estimates

    # The outcomes are contiguous, since `take` would copy any other layout.
    @cached_property
    def correct(self) -> np.ndarray:
        return np.ascontiguousarray(self.choices.spread(self.log.correct))

    @cached_property
    def carbon_g(self) -> np.ndarray:
        """At the grid's real intensity, when each choice would have started."""
        return self._carbon_g(self.estimates.start if self.log.queries.deadline is not None else None)

    def _carbon_g(self, start: np.ndarray | None) -> np.ndarray:
        queries = self.log.queries
        if queries.deadline is None or start is None:
            grams_per_wh = self.choices.grams_per_wh(queries.timestamp)
        else:
            start = np.where(np.isnan(queries.deadline)[:, None], self._asked[:, None], start)
            grams_per_wh = self.choices.grams_per_wh_at(start)
        return np.ascontiguousarray(self.choices.spread(self.log.energy_wh) * grams_per_wh)

    @cached_property
    def energy_wh(self) -> np.ndarray:
        return np.ascontiguousarray(self.choices.spread(self.log.energy_wh) * self.choices.pues)

    @cached_property
    def cost_usd(self) -> np.ndarray:
        """As the log was billed; else the real tokens at the pool's prices."""
        usd = self.pool.cost_usd(self.log.queries.prompt_tokens(), self.log.output_tokens)
        if (billed := self.log.cost_usd) is not None:
            usd = np.where(np.isnan(billed), usd, billed)
        return np.ascontiguousarray(self.choices.spread(usd))

    @cached_property
    def latency_ms(self) -> np.ndarray:
        return np.ascontiguousarray(self.choices.latency_ms(self.log.latency_ms))

    @cached_property
    def dataset(self) -> np.ndarray:
        """The tag to report each query under, whether or not the router saw it."""
        tags = self.log.queries.dataset
        if tags is None:
            return np.array(["all"], dtype=object).repeat(len(self))
        return np.where(tags, tags, "untagged")

    @property
    def _asked(self) -> np.ndarray:
        times = self.log.queries.timestamp
        return np.full(len(self), np.nan) if times is None else times

    @property
    def pool(self) -> ModelPool:
        return self.choices.pool

    def judged(self, judge: Judge | None = None) -> Self:
        """With its answers read, as a cascade needs: by this judge, or else by one that is cross-fitted here.

        Where the log averages repeats, each answer is then that of one real run.
        """
        from gar.estimators.judge.fitting import fit_judge

        if self.judge is not None:
            return self
        log = self.log.unaveraged(self.pool)
        if judge is not None:
            return replace(self, log=log, fold=None, judge=judge, answers=judge.read_log(log))
        if self.fold is None:
            raise GarError("These queries are held out. Give the judge that was fitted on the others.")
        judge, answers = fit_judge(log, self.prediction.p, self.prediction.tokens, self.fold)
        return replace(self, log=log, judge=judge, answers=answers)

    def tune(self, policy: R) -> R:
        """The policy with all that it leaves unset chosen here, and shadow prices for any region caps.

        Nothing waits meanwhile, so a certificate or a budget takes no credit from deadlines.
        """
        if self.log.queries.deadline is not None:
            return self._asking(deadline=None).tune(policy)
        self._check(policy)
        unfitted: Any = policy
        margin = bill_margin(self.estimates.cost_usd, self.cost_usd) if unfitted.max_cost else 0.0
        learnt = {"certificate": None, "notes": (), "loose_caps": False, "dollar_price": 0.0}
        fitted = replace(unfitted, bill_margin=margin, **learnt).fit(self)
        offer = fitted.in_force.offer(self.estimates[:1000])
        refuse_nan(offer.gain - offer.cost)
        return with_shadow_prices(fitted, self.estimates)

    def replay(self, policy: Rule) -> Result:
        """Run a policy from a fresh start."""
        self._check(policy)
        return policy.play(self, Dispatcher(policy, self.choices, self.judge))

    def score(self, picks: Picks | np.ndarray, limits: Rule | None = None) -> Result:
        """The outcomes of picks, however they were made. One that breaks these `limits` is a violation."""
        n = len(self)
        choice, violated, price = picks if isinstance(picks, Picks) else (picks, np.zeros(n, bool), np.nan)
        cells = np.arange(n) * len(self.choices) + choice
        if limits is not None and (feasible := limits.feasible(self.estimates)) is not None:
            violated = ~feasible.take(cells)
        outcomes = self.correct, self.carbon_g, self.energy_wh, self.latency_ms
        correct, carbon, energy, latency = (outcome.take(cells) for outcome in outcomes)
        prices = np.broadcast_to(price, n)
        figures = correct, carbon, energy, latency, violated, prices
        once = as_called(choice[:, None]), np.zeros(n, dtype=bool)
        return Result(self.choices, choice, *figures, self.dataset, self.cost_usd.take(cells), *once)

    def score_calls(self, calls: Calls, price: Any = np.nan) -> Result:
        """The outcomes of chains of calls. One that is cut uses what its tokens up to the cap would."""
        n, (rows, step) = len(self), np.nonzero(calls.choice >= 0)
        choice, cap, log = calls.choice[rows, step], calls.cap[rows, step], self.log
        model = self.choices.model[choice]
        unwritten = (log.output_tokens[rows, model] - cap).clip(0)
        emitted = self.carbon_g
        if log.queries.deadline is not None:  # later calls start when the first did
            emitted = self._carbon_g(self.estimates.after(calls.choice[:, 0]).start)
        energy, bill = (
            1 - unwritten * rate[model] / whole[rows, model].clip(1e-30)
            for whole, rate in zip(self._modelled, (self.pool.wh_a_token, self.pool.usd_a_token), strict=True)
        )
        carbon_g, energy_wh, latency_ms, usd = (
            np.bincount(rows, values, n)
            for values in (
                emitted[rows, choice] * energy,
                self.energy_wh[rows, choice] * energy,
                self.waited_ms(rows, model, cap) + self.choices.network_ms[choice],
                self.cost_usd[rows, choice] * np.nan_to_num(bill, nan=1),
            )
        )
        stands = step == calls.final[rows]
        choice, cut, prices = choice[stands], unwritten[stands] > 0, np.broadcast_to(price, n)
        figures = self.correct[np.arange(n), choice] * ~cut, carbon_g, energy_wh, latency_ms, calls.violated
        return Result(self.choices, choice, *figures, prices, self.dataset, usd, as_called(calls.choice), cut)

    def waited_ms(self, rows: np.ndarray, model: np.ndarray, cap: np.ndarray) -> np.ndarray:
        """How long these calls take. A cap shortens only what exceeds the model's quickest answer."""
        whole, least = self.log.latency_ms[rows, model], self._quickest_ms[model]
        tokens = self.log.output_tokens[rows, model]
        return np.where(tokens > cap, least + (whole - least) * np.minimum(cap / tokens.clip(1), 1), whole)

    @cached_property
    def _quickest_ms(self) -> np.ndarray:
        return self.log.latency_ms.min(axis=0, initial=np.inf)

    @cached_property
    def _modelled(self) -> tuple[np.ndarray, np.ndarray]:
        """Each answer's energy and dollars, by the pool's figures."""
        queries, tokens = self.log.queries, self.log.output_tokens
        return self.pool.energy_wh(queries, tokens), self.pool.cost_usd(queries.prompt_tokens(), tokens)

    def always(self, model: str, region: str | None = None, limits: Rule | None = None) -> Result:
        """Every request to one model, in `region` or else its first, whatever regions are in use.

        It stands for life without a router, so it does not wait.
        """
        pool = self.pool.placed(region or self.pool[model].region)
        return self._unrouted(pool).score(np.full(len(self), pool.names.index(model)), limits)

    def _unrouted(self, pool: ModelPool, **today: Any) -> Self:
        c, log = self.choices, self._asking(allowed_regions=None, allowed_models=None, deadline=None).log
        choices = Choices(pool.uncapped(), c.grid, c.reference_wh, c.pue, **today)
        return type(self)(log, choices, self.prediction)

    def largest(self, limits: Rule | None = None) -> Result:
        """Always-largest, as `Choices.largest` defines it."""
        return self.always(self.choices.largest.name, self.choices.largest.region, limits)

    def today(self, limits: Rule | None = None) -> Result:
        """What runs today, as `Choices.mix` defines it.

        Where only shares are known, a query's score, carbon, energy and dollars are their means over the
        models. Its model and latency are dealt by lot, since a mean of latencies would have no tail.
        """
        c, n = self.choices, len(self)
        homes = {model.name: {"regions": model.regions} for model in c.today_models}
        at_home = self._unrouted(self.pool.placed(c.today.region).with_models(homes), served=c.mix)
        weights, lots = c.mix.weights(self.log), (np.random.default_rng(0).permutation(n) + 0.5) / n
        run = at_home.score((weights.cumsum(axis=1) > lots[:, None]).argmax(axis=1), limits)
        means: dict[str, Any] = {
            name: np.where(weights > 0, weights * getattr(at_home, name), 0).sum(axis=1)
            for name in ("correct", "carbon_g", "energy_wh", "cost_usd")
        }
        return replace(run, **means)

    def reference(self, today: bool) -> np.ndarray:
        """The scores that `keep` is a share of: one column of today's, or else one for each model."""
        scores = self.log.correct
        return (self.choices.mix.weights(self.log) * scores).sum(axis=1, keepdims=True) if today else scores

    def by_task(self, correct: np.ndarray, today: bool = False) -> dict[str, list[float]]:
        """For each dataset, its queries, the mean of these scores, and that of the best model, or `today`."""
        tags, task = numbered_tags(self.dataset)
        scores = self.reference(today)
        best, sizes = scores[:, scores.mean(axis=0).argmax()], np.bincount(task)
        rows = np.column_stack([sizes, np.bincount(task, correct) / sizes, np.bincount(task, best) / sizes])
        return dict(zip(tags, rows.tolist(), strict=True))

    def workload(self, settings: Any = None, pool: ModelPool | None = None) -> Self:
        """The same queries, with the regions, caps and PUE of some `GarSettings`, or with another pool."""
        c, siting = self.choices, {} if settings is None else settings.siting
        choices = Choices(pool or c.pool, c.grid, c.reference_wh, served=c.served, **siting)
        return replace(self, choices=choices, beliefs={})

    def believing(self, **estimates: Any) -> Self:
        """The same outcomes, with other estimates: for ablations and stress tests."""
        return replace(self, beliefs={**self.beliefs, **estimates})

    def untagged(self) -> Self:
        """As if no request came with its dataset tag."""
        return replace(self, prediction=self.bare or self.prediction, bare=None).believing(dataset=None)

    def untimed(self) -> Self:
        """As if no request came with its time, so that each meets the grid's mean."""
        if self.log.queries.timestamp is None and self.log.queries.deadline is None:
            return self
        return self._asking(timestamp=None, deadline=None)

    def waiting(self, hours: float = 24) -> Self:
        """As if each request could wait this long, though not past the end of the grid's trace.

        Starts are planned by the forecast, and charged what the grid really had.
        """
        if not hours >= 0:
            raise GarError(f"hours is {hours}. Give how long a request may wait: 0 or more.")
        span = self.choices.grid.span(self.choices.regions)
        return self._asking(deadline=np.minimum(self._asked + hours * HOUR_S, span[1] if span else np.nan))

    def _asking(self, **columns: Any) -> Self:
        return replace(self, log=self.log.replace(queries=self.log.queries.replace(**columns)))

    def final(self) -> Self:
        """As predicted by the estimators that were fitted on all these queries. It is no fair score."""
        assert self.in_sample is not None
        return replace(self, prediction=self.in_sample[0], bare=self.in_sample[1])

    def replace(self, **changes: Any) -> Self:
        return replace(self, **changes)

    def _check(self, policy: Any) -> None:
        self.choices.check_prices(policy)
        if policy.latency_ms is not None and np.isnan(self.prediction.latency_ms[:1]).any():
            raise GarError(
                "The latency limit cannot be checked, since latency is not known for every model. Add "
                "latency_ms to the log or ms_per_token to the pool, or set no limit."
            )

    def __len__(self) -> int:
        return len(self.log)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        beliefs = {k: v[rows] if isinstance(v, np.ndarray) else v for k, v in self.beliefs.items()}
        bare = self.bare and self.bare.rows(rows)
        judged = (
            None if self.fold is None else self.fold[rows],
            self.judge,
            self.answers and self.answers.at(rows),
        )
        return type(self)(
            self.log[rows], self.choices, self.prediction.rows(rows), bare, None, beliefs, *judged
        )

    def __repr__(self) -> str:
        return f"Backtest({len(self):,} requests, {len(self.choices)} choices)"


def macro_accuracy(correct: np.ndarray, dataset: np.ndarray) -> float:
    """The mean of the datasets' accuracies.

    >>> macro_accuracy(np.array([1, 1, 1, 0]), np.array(["a", "a", "a", "b"]))
    0.5
    """
    tag = numbered_tags(dataset)[1]
    return float((np.bincount(tag, correct) / np.bincount(tag)).mean())


def numbered_tags(dataset: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The tags in order, and each query's place among them. To sort every query's takes far longer."""
    cells = dataset.tolist()
    place = {tag: i for i, tag in enumerate(sorted(set(cells)))}
    return list(place), np.fromiter(map(place.__getitem__, cells), np.intp, len(cells))
