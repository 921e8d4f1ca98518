"""The router: a predictor, the choices and a policy, behind `route`. Every request goes through here."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from threading import RLock
from typing import TYPE_CHECKING, Any, Self
from warnings import warn

import numpy as np

from gar._utils import GarError, StrPath, read_bytes, write_atomically
from gar.data import Messages, ModelMetadata, ModelPool, Queries, QueriesLike, Query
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
from gar.policies.ceiling import Outlook
from gar.policies.certificate import Certificate
from gar.policies.dispatch import Dispatcher, Picks
from gar.router import archive, storage
from gar.router.cover import Cover
from gar.router.decision import Decision, Explanation, check_tokens, if_known
from gar.router.receipts import Receipts, further_call
from gar.router.revising import outdates_shadow_prices, revised
from gar.router.run import Reply, Run
from gar.router.sessions import Conversations, Pins
from gar.router.settings import GarSettings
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
        self.cover = Cover(policy, choices, guarded=self.dispatcher.screen is not None)
        self._gaps: dict[str, str | None] = {}  # what was last said of each region's forecast
        self.sessions = Pins()  # the model of each conversation; not saved with the router
        self.lock = RLock()  # around the dispatcher, and any ledger that must stay in step with it

    @property
    def certificate(self) -> Certificate | None:
        """GAR-Price's accuracy promise, as it stands under today's settings and grid."""
        return self.cover.certificate

    @property
    def outlook(self) -> Outlook | None:
        """How the present period stands against the ceiling; None if there is no ceiling."""
        with self.lock:
            return None if (ceiling := self.dispatcher.ceiling) is None else ceiling.outlook()

    def estimate(self, queries: QueriesLike) -> Estimates:
        """Accuracy, p95 latency and carbon, for all the queries and choices at once."""
        queries = Queries.of(queries)
        return self.choices.estimates(self.predictor.predict(queries), queries)

    def route(self, query: Query | str | Messages, **known: Any) -> tuple[ModelMetadata, bool]:
        """The pick, and whether it breaks a limit. With a prompt, `known` takes the other fields of `Query`.

        A budget counts the request at its estimate. To correct that later, use `decide` and `feedback`.
        `decide` also gives the `start` of a query with a deadline.
        """
        queries = Queries.one(query, known)
        e = self.choices.estimates(self.predictor.predict(queries), queries)
        choice, violated, _ = self._pick(queries, e)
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
        queries = Queries.one(query, known)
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
        return table_of(queries, e, choice, violated, self.cover.uncovered(e, choice))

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
        return self.decide_many(Queries.one(query, known), charge, available, cascade=cascade)[0]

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
        queries = Queries.of(queries)
        prediction = self.predictor.predict(queries)
        e = self.choices.estimates(prediction, queries, available)
        receipts = Receipts(queries, prediction, e)
        with self.lock:
            first = self.dispatcher.ticket if charge else None
            bound = bound if bound and any(choice is not None for choice in bound) else None
            cascade = cascade and not bound and not self.in_conversation(queries.session_id)
            picks = self._pick(queries, e, charge, cascade, bound)
            may_follow = cascade and self.cascade is not self.dispatcher
            decisions = receipts.of(picks, self.cover.uncovered(e, picks.choice), first, may_follow)
            if record is not None:
                record(decisions)
        return decisions

    def further(self, first: Decision, e: Estimates, choice: int, cap: float, violated: bool) -> Decision:
        """A `Run`'s next call, which has been charged."""
        tokens = e.tokens.item(0, self.choices.model.item(choice))
        energy_wh = self.energy_wh(self.choices.items[choice].name, tokens, first.input_tokens)
        call = further_call(first, e, choice, tokens, energy_wh)
        return call._replace(ticket=self.dispatcher.ticket, violated=violated, max_tokens=e.to_send(0, cap))

    def in_conversation(self, sessions: Any) -> bool:
        """Whether any of these session ids already has a model."""
        return sessions is not None and any(one and self.sessions.get(one) for one in sessions)

    def _pick(
        self, queries: Queries, e: Estimates, charge: bool = True, cascade: bool = False, bound: Any = None
    ) -> Picks:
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
        grid = grid.for_regions(self.pool.region_names) if grid else self.grid
        c, settings = self.choices, self.settings.replace(**options)
        policy = revised(self.policy, self.settings, settings, asked=options.keys())
        if grid is not self.grid and outdates_shadow_prices(policy, c, grid):
            policy = policy.replace(shadow_prices=None)
        choices = Choices(self.pool, grid, c.reference_wh, served=c.served, **settings.siting)
        return self.of(self.predictor, choices, policy, settings, self.notes)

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
