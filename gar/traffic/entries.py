"""A call's figures: as a router estimates them, and as they turn out."""

import time
from contextlib import suppress
from typing import Any

import numpy as np

from gar._utils import GarError
from gar.data import ModelMetadata
from gar.router import Decision, GARRouter
from gar.router.decision import Bill, check_tokens, if_known, new_id
from gar.traffic.accounts import ESTIMATED, ROUTED, UNROUTED, Entry

MAX_LABEL = 200


def label(text: str | None) -> str | None:
    """A caller's text as any database takes it. One that it refused would hold up every other request."""
    return text and text[:MAX_LABEL].encode(errors="replace").decode().replace("\0", "?")


class Meter:
    """Makes the entries of one router. `name` is what the ledger calls that router."""

    def __init__(self, router: GARRouter, name: str | None = None) -> None:
        self.router, self.name = router, name
        self._columns = {model: i for i, model in enumerate(router.pool.names)}
        self._regions = {item.region for item in router.choices.items}
        self._pues = router.choices.pues.tolist()
        shares = router.choices.today_shares
        weights = shares * np.nan_to_num(router.pool.usd_a_token)
        self._weights = weights / weights.sum() if weights.any() else shares  # of each model in today's bill

    def routed(self, decision: Decision, dataset: str | None = None, team: str | None = None) -> Entry:
        """A first call, at the router's estimates."""
        d, model, pue = decision, decision.model, self._pues[decision.choice]
        tokens, energy_wh, ratio = None, None, 1.0
        if (e := d.estimates) is not None:
            column = self._columns[model.name]
            tokens, own = e.capped_tokens.item(column), e.tokens.item(column)
            ratio = e.tokens.dot(self._weights).item() / own if own else 1.0
        if d.grams_per_wh:
            energy_wh = d.carbon_g / d.grams_per_wh * pue
        elif tokens is not None:
            energy_wh = self.router.energy_wh(model.name, tokens, d.input_tokens) * pue
        return Entry(
            *(d.id, time.time(), ESTIMATED, 1, ROUTED, self.name, model.name, model.region),
            *(label(dataset), label(team), d.input_tokens, tokens, energy_wh, d.carbon_g, d.cost_usd),
            *(d.carbon_g, d.baseline_g, d.baseline_usd, d.waiting_saves_g or 0.0),
            violated=d.violated,
            certified=d.certified,
            pue=pue,
            grams_per_wh=d.grams_per_wh,
            ticket=d.ticket,
            start=d.start.timestamp() if d.start else None,
            max_tokens=d.max_tokens,
            may_follow=d.may_follow,
            length_ratio=ratio,
        )

    def further(self, decision: Decision, last: Entry) -> Entry:
        """One more call of the request whose `last` call that was."""
        earlier: Any = dict(zip(("earlier_usd", "earlier_baseline_usd"), last.whole, strict=True))
        entry = self.routed(decision, last.dataset, last.team)
        return entry._replace(requests=0, violated=False, certified=None, **earlier)

    def new(self, model: str, region: str | None, dataset: str | None, team: str | None) -> Entry:
        """A call with no estimates, in a place that may be none of the router's choices."""
        choices, grams_per_wh = self.router.choices, None
        pue = choices.pue_in(region) if region else choices.pue
        with suppress(GarError):
            grams_per_wh = choices.grid.at((region,)).item() * pue / 1000 if region else None
        labels: Any = map(label, (model, region, dataset, team))
        entry = Entry(new_id(), time.time(), ESTIMATED, 1, ROUTED, self.name, *labels)
        return entry._replace(pue=pue, grams_per_wh=grams_per_wh)

    def diverted(self, sent: Entry, model: str = "", region: str | None = None) -> Entry:
        """A call that ran elsewhere than it was booked. If the router had picked, that is a violation."""
        entry, routed = self.new(model, region, sent.dataset, sent.team), sent.arm == ROUTED
        kept = "id", "time", "arm", "ticket", "input_tokens", "pick_model"
        entry = entry._replace(**{name: getattr(sent, name) for name in kept})
        return entry._replace(violated=True, certified=False) if routed else entry

    def unrouted(self, entry: Entry, pick: Decision | None) -> Entry:
        """A call that goes where it would without GAR, and so saves nothing, beside the router's `pick`."""
        entry = entry._replace(arm=UNROUTED)
        if pick is None or pick.estimates is None:
            return entry
        entry = entry._replace(
            pick_model=pick.model.name, pick_g=pick.carbon_g, input_tokens=pick.input_tokens
        )
        if entry.model not in self._columns:
            return entry
        entry = self.used(entry, pick.estimates.tokens.item(self._columns[entry.model]), pick.input_tokens)
        return entry._replace(estimated_g=entry.carbon_g, baseline_g=entry.carbon_g)

    def used(
        self,
        sent: Entry,
        output_tokens: float,
        input_tokens: float | None,
        cost_usd: float | None = None,
        cut: bool = False,
    ) -> Entry:
        """With the energy, carbon and dollars of these tokens, or the `cost_usd` that was billed."""
        read = (sent.input_tokens or 0.0) if input_tokens is None else float(input_tokens)
        check_tokens(output_tokens, read)
        if cost_usd is not None and not 0 <= cost_usd < np.inf:
            raise GarError(f"cost_usd is {cost_usd}. Give a number, 0 or more.")
        energy_wh: float | None
        usd: float | None
        if not (output_tokens or read):  # No call was made, so there is no fee for one.
            energy_wh, usd = 0.0, 0.0
        elif sent.model in self._columns:
            energy_wh = self.router.energy_wh(sent.model, output_tokens, read)
            usd = self._model(sent).cost_usd(read, output_tokens)
        else:  # It has left the pool since, or was never in it: all that is known is in the estimate.
            scale = output_tokens / sent.output_tokens if sent.output_tokens else 1.0
            energy_wh = sent.energy_wh and sent.energy_wh / sent.pue * scale
            usd = sent.cost_usd and sent.cost_usd * scale
        grams_per_wh = sent.grams_per_wh
        if sent.start is not None and sent.region in self._regions:
            known = self.router.known_grams_per_wh(sent.region, sent.start)
            grams_per_wh = grams_per_wh if known is None else known
        bill = self._bill(sent, output_tokens, read, usd if cost_usd is None else float(cost_usd), cut)
        return sent._replace(
            input_tokens=read,
            output_tokens=float(output_tokens),
            energy_wh=energy_wh and energy_wh * sent.pue,
            carbon_g=energy_wh and (None if grams_per_wh is None else energy_wh * grams_per_wh),
            grams_per_wh=grams_per_wh,
            cost_usd=bill.cost_usd,
            baseline_usd=bill.baseline_usd,
        )

    def _model(self, entry: Entry) -> ModelMetadata:
        return self.router.pool[self._columns[entry.model or ""]]

    def _bill(
        self, sent: Entry, output_tokens: float, read: float, cost_usd: float | None, cut: bool
    ) -> Bill:
        """A call's dollars, beside what today's model would have been billed.

        If its answer was twice as long as expected, that of today's model is taken to be so too. Not so under
        a cap, which hides the long answers that the expectation counts. A further call adds nothing to
        today's side, except that an answer from today's model that is not `cut` shows what that really is.
        """
        is_today = self.router.choices.is_today(sent.model or "")
        if (earlier := sent.earlier) is not None:
            counted, shown = earlier.baseline_usd, is_today and output_tokens and not cut
            return Bill(cost_usd, cost_usd - counted if shown and cost_usd and counted is not None else 0.0)
        if is_today or sent.arm == UNROUTED:
            return Bill(cost_usd, cost_usd)
        if sent.max_tokens is not None and output_tokens and sent.baseline_usd is not None:
            now, then = self._today_usd([read, sent.input_tokens or 0.0], 0.0)
            return Bill(cost_usd, if_known(sent.baseline_usd + now - then))
        [usd] = self._today_usd([read], output_tokens * sent.length_ratio)
        return Bill(cost_usd, if_known(usd * bool(output_tokens or read)))

    def _today_usd(self, input_tokens: list[float], output_tokens: float) -> list[float]:
        usd = self.router.pool.cost_usd(np.array(input_tokens), np.array([[output_tokens]], dtype=float))
        return list(self.router.choices.today_usd(usd).tolist())
