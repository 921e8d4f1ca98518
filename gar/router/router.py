"""The router: a predictor, the choices and a policy, behind `route`. Every request goes through here."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from math import isnan
from threading import RLock
from typing import TYPE_CHECKING, Any, Self
from warnings import warn

import numpy as np

from gar._utils import GarError, StrPath, read_bytes, suggest, write_atomically
from gar.data import Messages, ModelMetadata, ModelPool, Queries, QueriesLike, Query, is_chat
from gar.estimators import (
    AccuracyEstimator,
    CarbonEstimator,
    Features,
    LatencyEstimator,
    LengthEstimator,
    Predictor,
)
from gar.estimators.features import Embed
from gar.grid import FixedGrid, Grid
from gar.policies import Choices, Estimates, Policy
from gar.policies.base import UNSERVED
from gar.policies.ceiling import PRESSED, Outlook
from gar.policies.certificate import GRID_TOLERANCE, Certificate
from gar.policies.choices import Kept
from gar.policies.dispatch import Dispatcher
from gar.router import archive, storage
from gar.router.decision import NO_CERTIFICATE, Decision, Explanation, check_tokens, if_known, new_id
from gar.router.run import Reply, Run
from gar.router.sessions import Conversations, Pins
from gar.router.settings import OPTIONS, GarSettings
from gar.router.table import table_of

if TYPE_CHECKING:
    import pandas as pd

REFERENCE_TOKENS = 256  # what a price is relative to, in a router that has met no log


class GARRouter:
    """Picks a model and region for each request. `gar.fit` builds one from a log.

    Keyword `options` are those of `GarSettings`, and the policy is the paper's GAR unless they or
    `settings` name another. `policy` may also be a `Policy` object. `custom_grid` overrides the intensity of
    some regions. A router may be shared between threads.
    """

    def __init__(
        self,
        pool: ModelPool,
        accuracy_estimator: AccuracyEstimator,
        latency_estimator: LatencyEstimator | None,
        carbon_estimator: CarbonEstimator,
        *,
        settings: GarSettings | None = None,
        policy: str | Policy | None = None,
        grid: Grid | None = None,
        custom_grid: Mapping[str, float] | None = None,
        length_estimator: LengthEstimator | None = None,
        features: Features | None = None,
        **options: Any,
    ) -> None:
        if grid is not None and custom_grid is not None:
            raise GarError("grid and custom_grid both set the intensity. Give one of them.")
        options |= {} if policy is None else {"policy": policy}
        settings = (settings or GarSettings(policy=Policy)).replace(**options)
        if (settings.keep or settings.accuracy) and not isinstance(policy, Policy):
            raise GarError("An accuracy target has to be tuned on a log. Build this router with gar.fit.")
        for sentence in settings.unused(options):
            warn(sentence, stacklevel=2)
        steps = accuracy_estimator, latency_estimator, length_estimator, features, carbon_estimator
        reference_wh = float(pool.energy_wh(Queries(1), np.full((1, len(pool)), REFERENCE_TOKENS)).max())
        grid = (grid or FixedGrid(custom_grid)).for_regions(pool.region_names)
        choices = Choices(pool, grid, reference_wh, **settings.siting)
        self._assemble(Predictor(*steps, pool=pool), choices, settings.build(), settings, ())

    @classmethod
    def of(
        cls, predictor: Predictor, choices: Choices, policy: Policy, settings: GarSettings, notes: tuple = ()
    ) -> Self:
        """From parts that are ready. `settings` are what was asked for, and `policy` is what was tuned."""
        router = cls.__new__(cls)
        router._assemble(predictor, choices, policy, settings, notes)
        return router

    def _assemble(
        self, predictor: Predictor, choices: Choices, policy: Policy, settings: GarSettings, notes: tuple
    ) -> None:
        if policy.latency_ms is not None and predictor.latency is None:
            raise GarError("The latency limit cannot be checked, since this router has no latency estimates.")
        choices.check_prices(policy)
        self.predictor, self.choices, self.policy = predictor, choices, policy
        self.settings, self.notes, self.pool, self.grid = settings, notes, choices.pool, choices.grid
        # The first is for requests that make one call. The second differs only for a cascade.
        ceiling = settings.ceiling(policy.in_force)
        self.dispatcher = self.cascade = Dispatcher(policy.alone, choices, predictor.judge, ceiling)
        if policy.alone is not policy:
            self.cascade = Dispatcher(policy, choices, predictor.judge).sharing(self.dispatcher)
        if self.dispatcher.screen is None and predictor.novelty is not None:  # nothing would read it
            self.predictor = replace(predictor, novelty=None)
        self._holds: bool | None = None
        self._gaps: dict[str, str | None] = {}  # what was last said of each region's forecast
        self.sessions = Pins()  # the model of each conversation; not saved with the router
        self.lock = RLock()  # around the dispatcher, and any ledger that must stay in step with it

    @property
    def certificate(self) -> Certificate | None:
        """GAR-Price's accuracy promise, as it stands under today's settings and grid."""
        return self.policy.certificate and self.policy.certificate.under(self.policy.conditions(self.choices))

    @property
    def outlook(self) -> Outlook | None:
        """How the present period stands against the ceiling; None if there is no ceiling."""
        with self.lock:
            return None if (ceiling := self.dispatcher.ceiling) is None else ceiling.outlook()

    def uncovered(self, e: Estimates, choice: np.ndarray) -> list[str | None]:
        """For each request that was just picked for, why the certificate does not cover it; or else None."""
        reasons = self._uncovered(e, choice)
        for row in () if e.pressed is None else e.pressed.nonzero()[0]:
            reasons[row] = UNSERVED if reasons[row] == UNSERVED else PRESSED
        return reasons

    def _uncovered(self, e: Estimates, choice: np.ndarray) -> list[str | None]:
        if self.policy.certificate is None:
            return _for_all(NO_CERTIFICATE, e)
        # Safeguards make a certificate independent of the grid, which is all that can change in a router.
        if self._holds is None or self.dispatcher.screen is None:
            self._holds = (self.certificate or self.policy.certificate).holds
        if not self._holds:
            return _for_all("the certificate does not hold", e)
        reasons = self.policy.uncovered(e)
        if e.max_tokens is not None:
            for row in np.flatnonzero(e.max_tokens < e.tokens[np.arange(len(e)), e.choices.model[choice]]):
                reasons[row] = reasons[row] or "max_tokens is less than the answer is expected to need"
        for row in () if e.kept is None else np.flatnonzero(e.kept == Kept.AT_A_LOSS):
            reasons[row] = reasons[row] or "its conversation is on a less accurate model than it would get"
        return reasons

    def estimate(self, queries: QueriesLike) -> Estimates:
        """Accuracy, p95 latency and carbon, for all the queries and choices at once."""
        queries = Queries.of(queries)
        return self.choices.estimates(self.predictor.predict(queries), queries)

    def route(self, query: Query | str | Messages, **known: Any) -> tuple[ModelMetadata, bool]:
        """The pick, and whether it breaks a limit. With a prompt, `known` takes the other fields of `Query`.

        A budget counts the request at its estimate. To correct that later, use `decide` and `feedback`.
        `decide` also gives the `start` of a query with a deadline.
        """
        choice, violated, _ = self._pick(queries := _one(query, known), e := self.estimate(queries))
        model = self.choices.items[choice.item()]
        if e.caps is not None and (cap := e.to_send(0, e.cap_on(choice).item())):
            model = replace(model, params=model.params_under(cap))
        return model, violated.item()

    def run(
        self,
        query: Query | str | Messages,
        call: Callable[[ModelMetadata, dict[str, Any]], Reply],
        **known: Any,
    ) -> Run:
        """Route a request and have it answered by your `call(model, params)`, which gives a `gar.Reply`.

        A cascade may call up to three times, and any other policy calls once. A query with a deadline waits
        here for its start. Every call is counted at its real size, so no `feedback` is needed.
        """
        queries = _one(query, known)
        run = Run(self, self.decide_many(queries, cascade=True)[0], queries[0].prompt, queries[0].session_id)
        asked = queries[0].max_tokens
        while (decision := run.next) is not None:
            if decision.start is not None:
                time.sleep(max(decision.start.timestamp() - time.time(), 0))
            params = decision.model.params_under(
                decision.max_tokens or (None if asked is None else int(asked))
            )
            began, reply = time.perf_counter(), call(decision.model, params)
            if isinstance(reply, Reply) and reply.latency_ms is None:
                reply = replace(reply, latency_ms=1000 * (time.perf_counter() - began))
            run.answered(reply)
        return run

    def route_many(self, queries: QueriesLike) -> "pd.DataFrame":
        """The same picks as `route` would make one by one, with their estimates, as a table.

        If there are deadlines, it has a `start` too, and `attrs["waiting_saves_g"]` is the forecast saving.
        Under a ceiling, queries are routed in the order of their timestamps. The table keeps theirs.
        """
        queries = Queries.of(queries)
        if (order := self.in_turn(queries)) is not None:
            named = (
                queries if queries.query_id is not None else queries.replace(query_id=np.arange(len(order)))
            )
            return self.route_many(named[order]).iloc[order.argsort()].reset_index(drop=True)
        choice, violated, _ = self._pick(queries, e := self.estimate(queries))
        return table_of(queries, e, choice, violated, self.uncovered(e, choice))

    def in_turn(self, queries: Queries) -> np.ndarray | None:
        """The order in which to route these, if it is not their own: a ceiling lives through time."""
        if self.dispatcher.ceiling is None or queries.timestamp is None:
            return None
        order = queries.timestamp.argsort(kind="stable")
        return order if (np.diff(order) < 0).any() else None

    def decide(
        self,
        query: Query | str | Messages,
        charge: bool = True,
        available: np.ndarray | None = None,
        cascade: bool = False,
        **known: Any,
    ) -> Decision:
        """As `route`, with all that `explain` and `feedback` need. The options are those of `decide_many`."""
        return self.decide_many(_one(query, known), charge, available, cascade=cascade)[0]

    def decide_many(
        self,
        queries: QueriesLike,
        charge: bool = True,
        available: np.ndarray | None = None,
        record: Callable[[list[Decision]], None] | None = None,
        cascade: bool = False,
        bound: Sequence[int | None] | None = None,
    ) -> list[Decision]:
        """A decision for each query. If one is refused, none is counted. Without `charge`, it only looks.

        `available` is a mask of the `choices` that may be used: one row for all queries, or one for each.
        `record` is given the decisions before any other thread can make more. With `cascade`, each is the
        first call of a `Run`, which you must drive to its end. Without, or in a conversation that has begun,
        each is the best single call. `bound` gives each query the choice that it must take, or None.
        """
        queries, choices = Queries.of(queries), self.choices
        prediction = self.predictor.predict(queries)
        e = choices.estimates(prediction, queries, available)
        # A row for each query, or one for all.
        grams_per_wh = choices.grams_per_wh(queries.timestamp) if e.start is None else e.grams_per_wh
        usd = self.pool.cost_usd(e.input_tokens, e.tokens)
        baseline_g, baseline_usd = choices.today_g(prediction, queries), choices.today_usd(usd)
        with self.lock:
            first = self.dispatcher.ticket
            bound = bound if bound and any(choice is not None for choice in bound) else None
            cascade = cascade and not bound and not self.in_conversation(queries.session_id)
            picks, violated, price = self._pick(queries, e, charge, cascade, bound)
            carbon_g = e.emitted_g
            billed = choices.spread(usd) if e.spent is None else e.billed_usd
            caps = None if e.caps is None else e.cap_on(picks).tolist()
            prices = price.tolist() if isinstance(price, np.ndarray) else [price] * len(e)
            uncovered = self.uncovered(e, picks)
            decisions = [
                Decision(
                    new_id(),
                    first + i if charge else -1,
                    choice,
                    carbon_g.item(i, choice),
                    grams_per_wh.item(i % len(grams_per_wh), choice),
                    e.input_tokens.item(i),
                    baseline_g.item(i),
                    violated.item(i),
                    uncovered[i] is None,
                    choices.items[choice],
                    prices[i],
                    uncovered[i],
                    if_known(billed.item(i, choice)),
                    if_known(baseline_usd.item(i)),
                    None if e.start is None else _start(queries, e, i, choice),
                    caps and e.to_send(i, caps[i]),
                    cascade and self.cascade is not self.dispatcher,
                    e if len(e) == 1 else e[i : i + 1],
                )
                for i, choice in enumerate(picks.tolist())
            ]
            if record is not None:
                record(decisions)
        return decisions

    def further(self, first: Decision, e: Estimates, choice: int, cap: float, violated: bool) -> Decision:
        """A `Run`'s next call, which has been charged. The request's baseline was counted with the first."""
        carbon_g, model = e.carbon_g.item(0, choice), self.choices.model.item(choice)
        energy_wh = self.energy_wh(self.pool.names[model], e.tokens.item(0, model), first.input_tokens)
        return first._replace(
            id=new_id(),
            ticket=self.dispatcher.ticket,
            choice=choice,
            model=(item := self.choices.items[choice]),
            carbon_g=carbon_g,
            grams_per_wh=carbon_g / energy_wh if energy_wh else 0.0,
            baseline_g=0.0,
            violated=violated,
            cost_usd=item.cost_usd(first.input_tokens, e.tokens.item(0, model)),
            baseline_usd=first.baseline_usd and 0.0,
            max_tokens=e.to_send(0, cap),
            estimates=None,
        )

    def in_conversation(self, sessions: Any) -> bool:
        """Whether any of these session ids already has a model."""
        return sessions is not None and any(one and self.sessions.get(one) for one in sessions)

    def _pick(
        self, queries: Queries, e: Estimates, charge: bool = True, cascade: bool = False, bound: Any = None
    ) -> Any:
        if e.start is not None and charge and len(e):
            self._warn_of_gaps(e.now.max())
        with self.lock:
            dispatcher = self.cascade if cascade else self.dispatcher
            dispatcher = dispatcher if charge else dispatcher.copy()
            if queries.session_id is None and bound is None:
                picks = dispatcher.decide(e)
            else:
                picks = Conversations(self.sessions, queries.session_id, bound, charge).decide(dispatcher, e)
            if charge and dispatcher.ceiling is not None:
                dispatcher.ceiling.tell()
            return picks

    def _warn_of_gaps(self, now: float) -> None:
        """Log what a region's forecast lacks, once for as long as it lacks it."""
        for region in self.choices.regions:
            if (gap := self.grid.forecast_gap(region, now)) and gap != self._gaps.get(region):
                logging.getLogger("gar.grid").warning(gap)
            self._gaps[region] = gap

    def explain(self, query: Query | str | Messages | Decision, **known: Any) -> Explanation:
        """Each choice's accuracy, latency and carbon, and why it lost. This spends nothing of a budget."""
        decision = query if isinstance(query, Decision) else self.decide(query, charge=False, **known)
        return Explanation.of(self.policy if decision.may_follow else self.policy.alone, decision)

    def feedback(
        self,
        receipt: Decision,
        output_tokens: float,
        input_tokens: float | None = None,
        cut: bool | None = None,
    ) -> float:
        """Report a request's real size, once. Gives its carbon in grams, which now counts in the budget.

        `cut` is as in `gar.Reply`.
        """
        prompt_tokens = receipt.input_tokens if input_tokens is None else input_tokens
        check_tokens(output_tokens, prompt_tokens)
        start, region = receipt.start, receipt.model.region
        known = None if start is None else self.known_grams_per_wh(region, start.timestamp())
        energy_wh = self.energy_wh(receipt.model.name, output_tokens, prompt_tokens)
        carbon_g = energy_wh * (receipt.grams_per_wh if known is None else known)
        if receipt.ticket >= 0:
            with self.lock:
                self.dispatcher.settle(receipt.ticket, carbon_g - receipt.carbon_g)
                if receipt.max_tokens and not receipt.may_follow and self.dispatcher.planner:
                    self.dispatcher.planner.cuts += receipt.is_cut(output_tokens, cut)
        return carbon_g

    def energy_wh(self, model: str, output_tokens: float, input_tokens: float) -> float:
        """What one call of this size takes, before the PUE."""
        tokens = np.full((1, len(self.pool)), float(output_tokens))
        queries = Queries(1, input_tokens=np.array([input_tokens], float))
        return self.predictor.carbon.energy_wh(self.pool, queries, tokens).item(self.pool.names.index(model))

    def known_grams_per_wh(self, region: str, start: float) -> float | None:
        """The real intensity at a call's start, in place of its forecast; None if the grid lacks it."""
        return if_known(
            self.grid.known(region, np.array([start])).item() * self.choices.pue_in(region) / 1000
        )

    def replace(self, grid: Grid | None = None, **options: Any) -> Self:
        """A fresh router with another grid or other settings. Its certificate is void if they bear on it."""
        grid = grid and grid.for_regions(self.pool.region_names)
        settings, own = self.settings.replace(**options), self.policy.options()
        changed = {name: value for name, value in settings if value != getattr(self.settings, name, None)}
        if tuned := sorted(changed.keys() & options.keys() & {"policy", *self.policy.tuned_for}):
            raise GarError(f"A new {tuned[0]} has to be tuned on a log. Fit the router again: gar.fit.")
        for name in changed.keys() & OPTIONS.keys() - own.keys():
            if changed[name] != OPTIONS[name].default:
                raise GarError(
                    f"{self.policy.idle(name)} Fit the router again, with a policy that does: gar.fit."
                )
        policy = self.policy.replace(**{name: value for name, value in changed.items() if name in own})
        if changed.keys() & {"regions", "region_caps"} or self._outdates_shadow_prices(grid):
            policy = policy.replace(shadow_prices=None)
        if "max_cost" in changed and policy.max_cost is None:
            policy = policy.replace(dollar_price=0.0)
        if "region_caps" in changed:
            policy = policy.replace(loose_caps=False)
        c = self.choices
        choices = Choices(self.pool, grid or self.grid, c.reference_wh, served=c.served, **settings.siting)
        return self.of(self.predictor, choices, policy, settings, self.notes)

    def _outdates_shadow_prices(self, grid: Grid | None) -> bool:
        """Prices on absolute carbon suit only a grid like their own. A live one has no settled mean yet."""
        regions = self.choices.regions
        if grid is None or self.policy.certificate or not (isinstance(grid, FixedGrid) or grid.span(regions)):
            return False
        return not np.allclose(grid.mean(regions), self.grid.mean(regions), rtol=GRID_TOLERANCE)

    def save(self, path: StrPath) -> None:
        """Write the router to one file, whole or not at all, which `gar.load` opens."""
        write_atomically(path, self.to_bytes())

    def to_bytes(self) -> bytes:
        """The content of its file. The same router always gives the same bytes."""
        with self.lock:
            content = storage.write(self)
        embed = getattr(self.predictor.features, "embed", None)
        self.from_bytes(content, "Nothing was saved: this router", embed)  # better now than when it is needed
        return content

    @classmethod
    def from_bytes(cls, content: bytes, source: str = "The file", features: Embed | None = None) -> Self:
        """The router that `to_bytes` wrote. `source` names the file in messages."""
        return storage.read(content, source, features, cls.of)

    def __repr__(self) -> str:
        lines = [f"GARRouter({self.policy.label}, over {self.pool!r})", str(self.certificate or "")]
        return "\n".join(filter(None, lines))


def load(path: StrPath, features: Embed | None = None) -> GARRouter:
    """The router in a file. It goes on where the saved one stopped. Loading runs no code from the file.

    So a policy of your own must be defined first, and a router that was fitted with a `features` function
    needs that function again.
    """
    return GARRouter.from_bytes(read_bytes(path, archive.MAX_MB), str(path), features)


def _for_all(reason: str, e: Estimates) -> list[str | None]:
    return [reason] * len(e) if e.unserved is None else np.where(e.unserved, UNSERVED, reason).tolist()


def _start(queries: Queries, e: Estimates, row: int, choice: int) -> datetime | None:
    assert queries.deadline is not None and e.start is not None
    return None if isnan(queries.deadline[row]) else datetime.fromtimestamp(e.start.item(row, choice), UTC)


def _one(query: Any, known: dict[str, Any]) -> Queries:
    if type(query) is str and not known:  # the usual call, which has nothing to check
        return Queries(1, prompt=np.array([query], dtype=object))
    if known and (unknown := known.keys() - vars(Query()).keys()):
        raise GarError(f"A query has no {min(unknown)!r}. {suggest(min(unknown), vars(Query()))}")
    if isinstance(query, str) or is_chat(query):
        return Queries.of(Query(prompt=query, **known))
    if not isinstance(query, Query):
        raise GarError(
            f"Give a prompt, a chat or gar.Query, not {type(query).__name__}. For many: route_many."
        )
    return Queries.of(replace(query, **known) if known else query)
