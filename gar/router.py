"""The router: estimators, a grid and a policy, behind `route`."""

from collections.abc import Mapping
from dataclasses import fields, replace
from math import isfinite
from threading import Lock
from typing import TYPE_CHECKING, Any, NamedTuple
from warnings import warn

import numpy as np

from gar.carbon import LinearCarbonEstimator, input_tokens
from gar.certificate import GRID_TOLERANCE, Certificate
from gar.choices import Choices, Estimates
from gar.dispatch import Dispatcher
from gar.errors import GarError, suggest
from gar.estimators import AccuracyEstimator, CarbonEstimator, LatencyEstimator, LengthEstimator
from gar.explanation import Explanation
from gar.features import TextFeatures
from gar.files import StrPath
from gar.forecast import Forecaster
from gar.grid import FixedGrid, Grid
from gar.policies import POLICIES, MostAccurate, Policy, Price, from_settings, name_of
from gar.pool import ModelMetadata, ModelPool
from gar.queries import Queries, QueriesLike, Query
from gar.settings import GarSettings

if TYPE_CHECKING:
    import pandas as pd

REFERENCE_TOKENS = 256  # what a price is relative to, in a router that has met no log


class Receipt(NamedTuple):
    """What `feedback` needs to know of a routed request. Plain values, and no prompt."""

    ticket: int  # -1 if the request was only looked at
    model: str
    carbon_g: float
    grams_per_wh: float
    input_tokens: float


class Decision(NamedTuple):
    """A pick, with the estimates for every choice that it was made from."""

    model: ModelMetadata
    violated: bool
    choice: int
    price: float
    estimates: Estimates
    receipt: Receipt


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
        features: TextFeatures | None = None,
        reference_wh: float | None = None,
        certificate: Certificate | None = None,
        notes: tuple[str, ...] = (),
        **options: Any,
    ) -> None:
        if policy is not None:
            options["policy"] = name_of(type(policy)) if isinstance(policy, Policy) else policy
        self.settings = (settings or GarSettings(policy="gar")).replace(**options)
        for sentence in [] if isinstance(policy, Policy) else self.settings.unused(options):
            warn(f"{sentence} Name a policy that does.", stacklevel=2)
        self.pool, self.notes = pool, notes
        self.forecaster = Forecaster(
            pool, accuracy_estimator, latency_estimator, carbon_estimator, length_estimator, features
        )
        self.policy = policy if isinstance(policy, Policy) else _untuned(self.settings)
        if self.policy.latency_ms is not None and latency_estimator is None:
            raise GarError("The latency limit cannot be checked, since this router has no latency estimates.")
        if reference_wh is None:
            tokens = np.full((1, len(pool)), REFERENCE_TOKENS)
            reference_wh = float(LinearCarbonEstimator().energy_wh(pool, Queries(1), tokens).max())
        if grid is not None and custom_grid is not None:
            raise GarError("grid and custom_grid both set the intensity. Give one of them.")
        self.grid = grid or FixedGrid(custom_grid)
        self.choices = Choices(pool, self.settings, self.grid, reference_wh)
        self.dispatcher = Dispatcher(self.policy, self.choices)
        self._certificate = certificate
        self._lock = Lock()

    @property
    def certificate(self) -> Certificate | None:
        """GAR-Price's accuracy promise, as it stands under today's settings and grid."""
        return self._certificate and self._certificate.under(self.choices, self.settings)

    def estimate(self, queries: QueriesLike) -> Estimates:
        """Accuracy, p95 latency and carbon, for all the queries and choices at once."""
        queries = Queries.of(queries)
        return self.choices.estimates(self.forecaster.predict(queries), queries)

    def route(self, query: Query | str, **known: Any) -> tuple[ModelMetadata, bool]:
        """The pick, and whether it breaks a limit. With a prompt, `known` takes the other fields of `Query`.

        A budget counts the request at its estimate. To correct that later, use `decide` and `feedback`.
        """
        estimates = self.estimate(_one(query, known))
        with self._lock:
            picks = self.dispatcher.decide(estimates)
        return self.choices.items[picks.choice.item()], picks.violated.item()

    def decide(self, query: Query | str, charge: bool = True, **known: Any) -> Decision:
        """As `route`, with all that `explain` and `feedback` need. Without `charge`, it only looks."""
        queries = _one(query, known)
        estimates = self.estimate(queries)
        with self._lock:
            dispatcher = self.dispatcher if charge else self.dispatcher.copy()
            price, ticket = dispatcher.price, dispatcher.ticket
            picks = dispatcher.decide(estimates)
        choice, model = picks.choice.item(), self.choices.items[picks.choice.item()]
        grams_per_wh = self.choices.grams_per_wh(queries.timestamp).item(choice)
        prompt_tokens = input_tokens(queries).item() if model.joules_per_input_token else 0.0
        receipt = Receipt(
            ticket if charge else -1, model.name, estimates.carbon_g.item(choice), grams_per_wh, prompt_tokens
        )
        return Decision(model, picks.violated.item(), choice, price, estimates, receipt)

    def explain(self, query: Query | str | Decision, **known: Any) -> Explanation:
        """Each choice's accuracy, latency and carbon, and why it lost. This spends nothing of a budget."""
        d = query if isinstance(query, Decision) else self.decide(query, charge=False, **known)
        return Explanation.of(self.policy, d.estimates, d.choice, d.violated, d.price)

    def feedback(self, receipt: Receipt, output_tokens: float, input_tokens: float | None = None) -> float:
        """Report a request's real size, once. Gives its carbon in grams, which now counts in the budget."""
        prompt_tokens = receipt.input_tokens if input_tokens is None else input_tokens
        if not all(isfinite(count) and count >= 0 for count in (output_tokens, prompt_tokens)):
            raise GarError(f"The token counts are {output_tokens} and {prompt_tokens}. Give 0 or more.")
        tokens = np.full((1, len(self.pool)), float(output_tokens))
        energy = self.forecaster.carbon.energy_wh(
            self.pool, Queries(1, input_tokens=np.array([prompt_tokens], float)), tokens
        )
        carbon_g = energy.item(self.pool.names.index(receipt.model)) * receipt.grams_per_wh
        if self.dispatcher.pacer is not None and receipt.ticket >= 0:
            with self._lock:
                self.dispatcher.pacer.settle(receipt.ticket, carbon_g - receipt.carbon_g)
        return carbon_g

    def route_many(self, queries: QueriesLike) -> "pd.DataFrame":
        """The same picks as `route` would make one by one, with their estimates, as a table."""
        import pandas as pd

        queries = Queries.of(queries)
        e = self.estimate(queries)
        with self._lock:
            choice, violated, _ = self.dispatcher.decide(e)
        picked = np.arange(len(e)), choice
        return pd.DataFrame(
            {
                "query_id": picked[0] if queries.query_id is None else queries.query_id,
                "model": np.array([item.name for item in self.choices.items], dtype=object)[choice],
                "region": np.array([item.region for item in self.choices.items], dtype=object)[choice],
                "p_correct": e.p[picked],
                "latency_p95_ms": e.latency_ms[picked],
                "carbon_g": e.carbon_g[picked],
                "violated": violated,
            }
        )

    def replace(self, grid: Grid | None = None, **options: Any) -> "GARRouter":
        """A fresh router with another grid or other settings. Its certificate is void if they bear on it."""
        settings, f = self.settings.replace(**options), self.forecaster
        changed = {name: value for name, value in settings if value != getattr(self.settings, name)}
        if tuned := sorted(changed.keys() & options.keys() & {"policy", "keep", "accuracy", "confidence"}):
            raise GarError(f"A new {tuned[0]} has to be tuned on a log. Fit the router again: gar.fit.")
        if unused := settings.unused(options):
            raise GarError(f"{unused[0]} Fit the router again, with a policy that does: gar.fit.")
        kind = type(self.policy)
        kept = {f.name: getattr(self.policy, f.name) for f in fields(kind) if f.name not in changed}
        if changed.keys() & {"regions", "region_caps"} or self._outdates_tolls(grid):
            kept["tolls"] = None
        if kind is MostAccurate and "price" in changed:
            kind, kept = Price, {}
        fresh = from_settings(kind, settings, **kept)
        return GARRouter(
            self.pool, f.accuracy, f.latency, f.carbon, settings=settings, policy=fresh,
            grid=grid or self.grid, length_estimator=f.length, features=f.features,
            reference_wh=self.choices.reference_wh, certificate=self._certificate, notes=self.notes,
        )  # fmt: skip

    def _outdates_tolls(self, grid: Grid | None) -> bool:
        """Tolls on absolute carbon suit only a grid like their own. A live one has no settled mean yet."""
        regions = self.choices.regions
        if grid is None or self._certificate or not (isinstance(grid, FixedGrid) or grid.span(regions)):
            return False
        return not np.allclose(grid.mean(regions), self.grid.mean(regions), rtol=GRID_TOLERANCE)

    def save(self, path: StrPath) -> None:
        """Write the router to one file, which `gar.load` opens."""
        from gar.storage import save

        save(self, path)

    def __repr__(self) -> str:
        lines = [f"GARRouter({self.policy.label}, over {self.pool!r})", str(self.certificate or "")]
        return "\n".join(filter(None, lines))


def _one(query: Query | str, known: dict[str, Any]) -> Queries:
    if known and (unknown := known.keys() - vars(Query()).keys()):
        raise GarError(f"A query has no {min(unknown)!r}. {suggest(min(unknown), vars(Query()))}")
    if isinstance(query, str):
        return Queries.of(Query(prompt=query, **known))
    if not isinstance(query, Query):
        raise GarError(f"Give a prompt or gar.Query, not {type(query).__name__}. For many: route_many.")
    return Queries.of(replace(query, **known) if known else query)


def _untuned(settings: GarSettings) -> Policy:
    if settings.keep is not None or settings.accuracy is not None:
        raise GarError("An accuracy target has to be tuned on a log. Build this router with gar.fit.")
    return from_settings(POLICIES[settings.policy], settings)
