"""The energy, carbon and dollars of a gateway's log. DuckDB sums tokens, and the pool prices them."""

from contextlib import suppress

import numpy as np
import pandas as pd

from gar._utils import GarError
from gar.data import ModelPool, Queries
from gar.data.gateways import read_traffic
from gar.data.tables import TableSource, check_limit, plain
from gar.grid import FixedGrid, Grid
from gar.policies.choices import Choices
from gar.traffic.footprint.usage import GAPS, MAX_GROUPS, PERIODS, Usage, counted, model_for, noted

DEFAULT_REGION = "us-east-1"
SLOT_S = 900  # every time zone's days start on a multiple of this
_DERIVED = {"model": "model", "region": "place", "month": "coalesce(month, labels.g0)", "day": "day"}

_DEPLOYMENTS = """
SELECT model, provider, region, coalesce(sum(requests) FILTER (served), 0) AS served,
    coalesce(sum(requests) FILTER (energy_wh > 0), 0) AS measured,
    sum(sum(input_tokens) FILTER (served)) OVER alike
        / sum(sum(requests) FILTER (served AND input_tokens >= 0)) OVER alike AS usual_input,
    sum(sum(output_tokens) FILTER (served)) OVER alike
        / sum(sum(requests) FILTER (served AND output_tokens >= 0)) OVER alike AS usual_output,
    sum(reused_tokens) FILTER (served) AS reused, sum(requests) FILTER (served AND reasoned) AS reasoned
FROM (SELECT *, outcome = 'served' AS served FROM requests) GROUP BY model, provider, region
WINDOW alike AS (PARTITION BY model) ORDER BY ALL LIMIT 10001"""
# Energy is linear in tokens. So sums of tokens, and the same weighted by intensity, give exact totals.
_CELLS = """
SELECT {keys}, deployment, outcome, sign(cost_usd) AS billed, energy_wh IS NOT NULL AS measured,
    input_tokens IS NULL AS no_input, output_tokens IS NULL AS no_output,
    sum(requests) AS requests, sum(input_tokens) AS input_tokens, sum(output_tokens) AS output_tokens,
    sum(cost_usd) AS cost_usd, sum(grams * requests) AS grams,
    sum(grams * input_tokens) AS grams_input, sum(grams * output_tokens) AS grams_output,
    sum(energy_wh) AS energy_wh, sum(grams * energy_wh) AS measured_g
FROM (SELECT *, coalesce(floor(time / {step}), -1) AS slot FROM requests)
    JOIN deployments USING (model, provider, region) JOIN slots USING (site, slot)
GROUP BY ALL LIMIT {limit}"""


class Meter:
    """A *deployment* is a model, provider and region as the log spells them."""

    def __init__(
        self,
        source: TableSource,
        pool: ModelPool | None,
        by: list[str],
        grid: Grid | None,
        region: str | None,
        timezone: str | None,
    ) -> None:
        self.by, self.pool, self.region = by, pool, region or DEFAULT_REGION
        self.labels = ["month", *(name for name in by if plain(name) not in _DERIVED)]
        self.log = read_traffic(source, timezone, self.labels, ordered=False)
        self.notes = list(self.log.notes)
        self.deployments = found = self.log.frame(_DEPLOYMENTS)
        check_limit(self.log.source, len(found), 10_000, "pairs of a model and a region")
        bare = [
            not p or m.startswith(f"{p}/") for m, p in zip(found["model"], found["provider"], strict=True)
        ]
        found["name"] = found["model"].where(bare, found["provider"] + "/" + found["model"])
        names = dict(zip(found["name"], found["model"], strict=True))
        looked_up = {name: model_for(pool, model, name, self.region) for name, model in names.items()}
        self.models = {name: model for name, model in looked_up.items() if model}
        self._place(grid or FixedGrid(), stated=region is not None)
        self._meter()

    def usage(self) -> Usage:
        months = self._cells(["month"])
        used = {model.name: model for model in self.models.values()}
        method = ModelPool(used.values()).sources() if used else []
        if self.choices:
            pues = ", ".join(f"{place} {one.pue_in(place):g}" for place, one in self.choices.items())
            method += [self.grid.describe(tuple(self.choices)), f"PUE: {pues}."]
        method.append(
            "Requests and tokens are as logged. Dollars are the log's own, or else tokens times price."
        )
        self._note(months)
        span = self.log.span()
        return Usage(self.log.source, self._cells(self.by), months, self.models, span, method, self.notes)

    def _place(self, grid: Grid, stated: bool) -> None:
        """Where each deployment ran: by the log, or else the pool, or else the user's or default region."""
        found, pooled = self.deployments, self.pool.names if self.pool else ()
        homes = {name: model.region for name, model in self.models.items() if model.name in pooled}
        metered = (found["name"].isin(list(self.models)) & (found["served"] > 0)) | (found["measured"] > 0)
        strange = [r for r in found["region"][metered].unique() if r and stated and not _knows(grid, r)]
        told = found["region"].mask(
            found["region"].isin(["", *strange]), found["name"].map(homes).astype("str")
        )
        found["place"] = told.fillna(self.region)
        found["metered"] = found["place"].where(metered, "")
        if moved := found["served"][metered & found["region"].isin(strange)].sum():
            self.notes.append(f"{', '.join(strange):.200}: no known region, for {counted(moved)}.")
        if assumed := found["served"][metered & told.isna()].sum():
            how = "as you said" if stated else "which is GAR's default. Set it with --region"
            self.notes.append(
                f"Neither the log nor a pool says where {counted(assumed)} ran. "
                f"The region is taken to be {self.region}, {how}."
            )
        several = found["name"].isin([name for name in homes if self.models[name].regions[1:]])
        if first := found["served"][several & (found["region"] == "")].sum():
            self.notes.append(
                f"Counted in the model's first region, since the log has none: {counted(first)}."
            )
        places = list(found["place"][metered].unique())
        self.grid = grid.for_regions(places) if places else grid
        if stated:
            self.grid.mean((self.region,))
        pool = (self.pool or ModelPool.default()).uncapped()
        try:
            self.choices = {place: Choices(pool.placed(place), self.grid, 1.0) for place in places}
        except GarError as error:
            raise GarError(f"{error} Or say with --region where such requests ran.") from None

    def _meter(self) -> None:
        """The month, day and carbon intensity of each slot of time in which a place had a request."""
        found = self.deployments
        found["site"], places = pd.factorize(found["metered"])
        found["pue"] = found["metered"].map({place: one.pue_in(place) for place, one in self.choices.items()})
        self._keys = found[["model", "provider", "region", "site", "place"]].assign(deployment=found.index)
        edges = [edge for one in getattr(self.grid, "series", {}).values() for edge in one[:2]]
        self.step = int(np.gcd.reduce(np.concatenate([[SLOT_S], *edges]).astype(int)))
        self.slots = slots = self.log.frame(
            f"""SELECT site, coalesce(floor(time / {self.step}), -1) AS slot,
                bool_or(outcome = 'served' OR energy_wh NOTNULL) AS used
            FROM requests JOIN deployments USING (model, provider, region) GROUP BY ALL ORDER BY ALL""",
            deployments=self._keys,
        )
        times = (slots["slot"] * self.step).where(slots["slot"] >= 0)
        local = pd.to_datetime(times, unit="s", utc=True).dt.tz_convert(self.log.timezone or "UTC")
        days = local.dt.tz_localize(None).dt.floor("D")
        for period, form in PERIODS.items():
            names = {day: day.strftime(form) for day in days.dropna().unique()}
            slots[period] = days.map(names).astype("str")
        slots["grams"] = np.nan
        for site, rows in slots[slots["used"]].groupby("site").groups.items():
            if choices := self.choices.get(places[site]):
                grams = choices.grams_per_wh(times[rows].to_numpy())[:, 0]
                slots.loc[rows, "grams"] = np.resize(grams, len(rows))

    def _cells(self, by: list[str]) -> pd.DataFrame:
        columns = [_DERIVED.get(plain(name)) or f"labels.g{self.labels.index(name)}" for name in by]
        keys = ", ".join(f"coalesce({column}::VARCHAR, '') AS g{at}" for at, column in enumerate(columns))
        sql = _CELLS.format(keys=keys, step=self.step, limit=MAX_GROUPS + 1)
        cells = self.log.frame(sql, deployments=self._keys, slots=self.slots)
        check_limit(f"{self.log.source}, by {', '.join(by)},", len(cells), MAX_GROUPS, "groups")
        about = self.deployments[["model", "name", "pue", "usual_input", "usual_output"]]
        cells = cells.join(about, on="deployment").astype({"billed": float})
        served = cells["outcome"] == "served"
        cells[["energy_kwh", "carbon_kg", "by_price"]] = np.nan
        for name, rows in cells[served].groupby("name").groups.items():
            if model := self.models.get(str(name)):
                cells.loc[rows, ["energy_kwh", "carbon_kg", "by_price"]] = _figures(
                    cells.loc[rows], ModelPool([model])
                )
        # A gateway writes 0 for a model that it has no price for.
        listed_only = cells["name"].isin([n for n, model in self.models.items() if not model.has_own_price])
        as_logged = (cells["billed"] > 0) | ((cells["billed"] == 0) & listed_only)
        cells["cost_usd"] = cells["cost_usd"].where(as_logged, cells["by_price"])
        paid_for = (cells["outcome"] == "failed") & (cells["billed"] > 0)
        cells.loc[~served & ~paid_for, "cost_usd"] = 0.0
        cells.loc[~served, ["input_tokens", "output_tokens", "energy_kwh", "carbon_kg"]] = 0.0
        measured = cells["measured"]
        cells["energy_kwh"] = cells["energy_kwh"].mask(measured, cells["energy_wh"] * cells["pue"] / 1000)
        cells["carbon_kg"] = cells["carbon_kg"].mask(measured, cells["measured_g"] / 1000)
        return cells.assign(**{gap: cells["requests"] * cells[name].isna() for name, gap in GAPS.items()})

    def _note(self, cells: pd.DataFrame) -> None:
        served = cells[cells["outcome"] == "served"]
        known = served["name"].isin(list(self.models))
        sums = (
            served[~known & ~served["measured"]]
            .groupby("model")[["requests", "input_tokens", "output_tokens"]]
            .sum()
        )
        for name, (requests, read, written) in sums.nlargest(20, "requests").iterrows():
            self.notes.append(
                f"Unknown model {name or '(no name)'!s:.100}: {counted(requests)}, with {read:,.0f} input "
                f"and {written:,.0f} output tokens. Its energy and carbon are not counted."
            )
        if len(sums):
            self.notes.append(
                f"{len(sums) - 20:,} more models are unknown. "
                * (len(sums) > 20)
                + "To count an unknown model, give it a [[model]] in a --pool file, with name, regions, "
                'and like = "a known model" or params_b.'
            )
        blank, metered = served["no_input"] | served["no_output"], served["carbon_kg"].notna()
        remarks = {
            "Answered from the cache, with no tokens, energy or dollars": cells[cells["outcome"] == "cached"],
            "Failed, with no tokens or energy": cells[(cells["outcome"] == "failed") & ~cells["measured"]],
            "With energy as the log measured it, times the PUE": cells[cells["measured"]],
            "Lacking a token count, so taken to be of the model's mean size": served[
                blank & metered & ~served["measured"]
            ],
            "Not counted, since none of the model's requests has both token counts": served[known & ~metered],
            "Logged at $0, as gateways do when they know no price": served[
                (served["billed"] == 0) & (served["cost_usd"] == 0)
            ],
            "With no price, which a pool gives as usd_per_m_input and usd_per_m_output": served[
                served["cost_usd"].isna() & metered
            ],
            "With reasoning tokens added to the output": self.deployments.assign(
                requests=self.deployments["reasoned"]
            ).dropna(subset="requests"),
        }
        self.notes += noted(remarks)
        if reused := self.deployments["reused"].sum():
            self.notes.append(
                f"{reused:,.0f} input tokens met a provider's prompt cache. They count in full."
            )


def _knows(grid: Grid, region: str) -> bool:
    for one in (FixedGrid(), grid):
        with suppress(GarError):
            return one.mean((region,)) is not None
    return False


def _figures(cells: pd.DataFrame, model: ModelPool) -> np.ndarray:
    """The kWh, kg and dollars of one model's cells. A count that is missing is the model's mean."""

    def mean_request(weight: str, read: str, written: str) -> tuple[np.ndarray, np.ndarray]:
        total = cells[weight].mask(cells[weight] == 0, 1)
        inputs = (cells[read] / total).fillna(cells["usual_input"])
        return inputs.to_numpy(), (cells[written] / total).fillna(cells["usual_output"]).to_numpy()[:, None]

    def energy_wh(inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        unknown = np.isnan(inputs) & (model[0].joules_per_input_token > 0)
        energy = model.energy_wh(Queries(len(cells), input_tokens=np.nan_to_num(inputs)), outputs)[:, 0]
        return np.where(unknown, np.nan, energy)

    even = mean_request("requests", "input_tokens", "output_tokens")
    weighted = mean_request("grams", "grams_input", "grams_output")
    return np.column_stack(
        [
            cells["requests"] * energy_wh(*even) * cells["pue"] / 1000,
            cells["grams"] * energy_wh(*weighted) / 1000,
            cells["requests"] * model.cost_usd(*even)[:, 0],
        ]
    )
