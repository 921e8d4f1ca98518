"""A router's controllers, kept in step with a ledger that other routers and other replicas write to."""

import logging
from typing import Any

from gar.policies.bill import BillGuard, overrun
from gar.policies.caps import RegionCaps
from gar.router import GARRouter
from gar.router.decision import Bill
from gar.traffic.accounts import ROUTED, Entry, Sums, Totals

Checkpoint = dict[str, dict[str, Any]]  # each controller's `terms` and `state`, by its name

_logger = logging.getLogger("gar.traffic")


class Steering:
    """Charges the controllers for what the router did not pick itself, and for what its picks came to."""

    def __init__(self, router: GARRouter) -> None:
        self.choices, self.dispatcher = router.choices, router.dispatcher
        self.controllers = router.dispatcher.controllers
        self.index: dict[Any, int] = {(one.name, one.region): i for i, one in enumerate(router.choices.items)}
        self.ceiling = router.dispatcher.ceiling
        self._guards = [one for one in self.controllers if isinstance(one, BillGuard)]

    def charge(self, entry: Entry) -> None:
        self._book(entry.carbon_g or 0.0, entry.requests, entry.arm == ROUTED)
        if entry.arm != ROUTED:
            return
        self._charge(entry.carbon_g or 0.0, self.index.get((entry.model, entry.region)))
        self.guard(entry.model, entry.bill, +1)

    def amend(self, new: Entry, old: Entry) -> None:
        extra_g = (new.carbon_g or 0.0) - (old.carbon_g or 0.0)
        if new.arm != ROUTED:
            return self._book(extra_g, 0, False)
        was, now = (self.index.get((entry.model, entry.region)) for entry in (old, new))
        if was is not None and now is not None and was != now:
            self.dispatcher.move(was, now)
        self._settle(extra_g, old.ticket)
        self.guard(old.model, old.bill, -1)
        self.guard(new.model, new.bill, +1)

    def guard(self, model: str | None, bill: Bill, sign: int) -> None:
        """Charge the limit on the bill, which by itself sees only the estimate of a request's first pick."""
        for guard in self._guards if None not in bill else ():
            guard.saved_usd -= sign * overrun(guard.policy, *bill, not self.choices.is_today(model or ""))

    def follow(self, news: Totals) -> None:
        """Charge for what others have booked. Its order is not known, so the calls are mixed evenly."""
        changes = {account: Sums(*sums) for account, sums in news.accounts.items() if not account.carried}
        routed = {account: sums for account, sums in changes.items() if account.arm == ROUTED}
        total, unrouted = Sums.of(routed.values()), Sums.of(changes[one] for one in changes.keys() - routed)
        if not self.controllers or total.calls < 0:
            return
        gained, lost = [], []
        for account, sums in routed.items():
            choice = self.index.get((account.model, account.region))
            gained += [((i + 0.5) / sums.calls, choice) for i in range(sums.calls)]
            lost += [choice] * -sums.calls
            self.guard(account.model, Bill(sums.baseline_usd - sums.saving_usd, sums.baseline_usd), +1)
        choices = [choice for _, choice in sorted(gained, key=lambda pair: pair[0])]
        for was in lost:  # a retry, which went to another choice
            if (now := choices.pop()) is not None and was is not None:
                self.dispatcher.move(was, now)
        for choice in choices:
            self._charge(total.estimated_g / total.calls, choice)
        if extra_g := total.correction_g if choices else total.carbon_g:
            self._settle(extra_g, self.dispatcher.ticket)
        self._book(total.estimated_g if choices else 0.0, total.requests, True)
        self._book(unrouted.carbon_g, unrouted.requests, False)

    def checkpoint(self) -> Checkpoint:
        return {
            one.name: {"terms": one.terms(self.choices), "state": one.state()} for one in self.controllers
        }

    def inherit(self, earlier: Checkpoint) -> list[str]:
        """Go on from each earlier controller that held the same limit, and give the names of those."""
        taken = []
        for one in self.controllers:
            if (found := earlier.get(one.name)) is None:
                continue
            if found["terms"] == one.terms(self.choices) and found["state"].keys() == one.state().keys():
                one.restore(found["state"])
                taken.append(one.name)
            else:
                _logger.warning("The limit has changed, so its %r starts anew. The totals go on.", one.name)
        return taken

    def recall(self, totals: Totals, share: float | None = None) -> None:
        """Set the ceiling by the ledger's days. At a start, tell it the `share` that is to be routed too."""
        if self.ceiling is not None:
            if share is not None:
                self.ceiling.expect(share)
            self.ceiling.recall(totals.days)

    def _charge(self, carbon_g: float, choice: int | None) -> None:
        """A choice that only another router has still counts in a budget."""
        for controller in self.controllers:
            if controller is not self.ceiling and not (choice is None and isinstance(controller, RegionCaps)):
                controller.charge(carbon_g, choice or 0)

    def _settle(self, extra_g: float, ticket: int) -> None:
        """Another replica's tickets may be a little ahead of ours."""
        self.dispatcher.settle(max(min(ticket, self.dispatcher.ticket - 1), 0), extra_g)

    def _book(self, carbon_g: float, requests: int, routed: bool) -> None:
        """The ceiling counts requests, and not calls, and those that are not routed too."""
        if self.ceiling is not None and (carbon_g or requests):
            self.ceiling.book(carbon_g, requests, routed)
