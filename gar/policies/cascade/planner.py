"""A cascade at work on a stream of requests: each one's first call, and then the next or none."""

from typing import Any, NamedTuple

import numpy as np

from gar._utils import GarError
from gar.data.efforts import thinking_budget
from gar.estimators.judge import Belief, Judge
from gar.policies.cascade.chains import BARRED, LATE, NO_CUT, Chains
from gar.policies.choices import Choices
from gar.policies.dispatch import CHUNK, Dispatcher, Offer, shadow_prices_of
from gar.policies.estimates import Estimates
from gar.policies.safeguards import Doubt

MEMORY = 50  # about how many answers the watch on lengths looks back on
LENGTH_DRIFT = 0.75  # in the log's spreads: a mean this far from the log's is drift


class Next(NamedTuple):
    """What follows some requests' latest answers. The last three are for those that `go_on`."""

    best: np.ndarray  # which of each request's calls gave the best answer so far
    go_on: np.ndarray
    choice: Any = None
    cap: Any = None
    violated: Any = None


class Planner:
    """Weighs models on the certificate's terms. The dispatcher then finds each call its region.

    It counts the final answers that were cut, and risks no more of them while those are at `max_cut`. It
    also watches the answers' lengths, on which both the caps and the judge depend.
    """

    def __init__(self, policy: Any, choices: Choices, judge: Judge | None) -> None:
        if judge is None:
            raise GarError(
                f"{policy.label} needs a judge of answers. Use gar.fit, or for a backtest, its judged() copy."
            )
        self.policy, self.choices, self.judge, self.requests, self.cuts = policy, choices, judge, 0, 0
        self.longer = 0.0  # than the log's, in its spreads: a moving mean over recent first answers
        budgets = np.array([thinking_budget(model.params.get("thinking")) for model in choices.pool])
        self._least_cap = budgets + 1.0 if budgets.any() else None

    def cut_price(self, requests: int = 1) -> float:
        """For so many requests, which have been counted."""
        most = self.policy.max_cut
        return (
            self.policy.plan.cut_price
            if self.cuts + max(most * requests, 1) <= most * self.requests
            else NO_CUT
        )

    def chains(self, e: Estimates) -> Chains:
        """These requests before any call."""
        policy, by_model, usable = self.policy, self.choices.by_model, self.policy.usable(e)
        pool = self.choices.pool
        if policy.safeguards is None:
            usual, carbon = e, policy.cost(e)
            cost = carbon + shadow_prices_of(policy, self.choices)
        else:
            carbon = policy.cost(usual := policy.safeguards.as_certified(e))
            cost = policy.safeguards.crowded(carbon, usual, policy)
        cost, wh = policy.price * by_model(cost, usable), by_model(usual.own_energy_wh) + 1e-30
        variable = (
            policy.price * by_model(carbon, usable) * np.minimum(pool.wh_a_token * e.own_tokens / wh, 1)
        )
        if policy.dollar_price:
            cost = cost + policy.dollar_price * pool.cost_usd(usual.input_tokens, e.own_tokens)
            variable = variable + policy.dollar_price * np.nan_to_num(pool.usd_a_token) * e.own_tokens
        limit, fit = policy.latency_ms, np.full(len(e), -1) if e.fold is None else e.fold
        wait = limit and by_model(e.latency_ms, usable) * ((1 + policy.gamma_l) / limit)
        belief = Belief.before(by_model(e.p), np.maximum(e.tokens, e.own_tokens), fit)
        limits = by_model(np.zeros(e.p.shape), usable, BARRED), wait, np.ones((len(e), 1)), self._least_cap
        return Chains(self.judge, policy.plan, belief, cost - variable, variable, *limits)

    def open(self, e: Estimates) -> None:
        """Set what each choice is worth as a first call, and its cap."""
        self.requests += len(e)
        if abs(self.longer) > LENGTH_DRIFT and self.policy.safeguards is not None:
            doubt = np.zeros(len(e), dtype=int) if e.doubt is None else e.doubt
            e.doubt = np.where(doubt > 0, doubt, Doubt.LENGTH)
        parts, cut_price = [], self.cut_price(len(e))
        for start in range(0, max(len(e), 1), CHUNK):
            chains = self.chains(e if len(e) <= CHUNK else e[start : start + CHUNK])
            first = chains.prospects(*chains.in_hand(cut_price))
            saved = chains.variable * (1 - first.spent)
            net = first.worth + chains.fixed + chains.variable - saved
            parts.append([net, saved, first.cap, first.spent])
        net, saved, caps, spent = np.concatenate(parts, axis=1)
        net, e.chain_gain, e.caps = map(self.choices.spread, (net, net + saved, caps))
        e.chain_p, e.spent = np.maximum(e.p, net), spent  # net of the later calls' price, so it errs low

    def follow(self, chains: Chains, e: Estimates, dispatcher: Dispatcher) -> Next:
        """After an answer to each request. A further call is charged to the dispatcher's controllers."""
        if chains.calls == 1:
            for longer in chains.belief.longer.tolist():
                self.longer += (longer - self.longer) / MEMORY
        best, held = chains.in_hand(self.cut_price())
        step = Next(best, np.zeros(len(best), dtype=bool))
        if chains.calls < chains.plan.calls:
            step = self._further(chains, e, dispatcher, best, held)
        self.cuts += int(np.count_nonzero((held <= 0) > step.go_on))
        return step

    def _further(self, chains: Chains, e: Estimates, dispatcher: Dispatcher, best: Any, held: Any) -> Next:
        choices = self.choices
        calls = chains.prospects(best, held)
        values = choices.spread(calls.worth - calls.penalty)
        if len(choices) > len(choices.first_of) or dispatcher.limited or e.allowed is not None:
            values = values - self._by_region(chains, e, dispatcher)
        least = held if e.doubt is None else np.where((e.doubt > 0) & (held > 0), np.inf, held)
        go_on = np.maximum.reduce(values, axis=1) > least
        if dispatcher.ceiling is not None and np.count_nonzero(go_on):
            at = go_on.nonzero()[0], values[go_on].argmax(axis=1)
            margin = np.where(held[go_on] > 0, values[at] - least[go_on], np.inf)  # no cut answer is left
            go_on[at[0]] = made = dispatcher.ceiling.affords(margin, e.carbon_g[at], self.policy.cost(e)[at])
            e.pressed[at[0][~made]] = True
        if not np.count_nonzero(go_on):
            return Next(best, go_on)
        rows, choice = go_on.nonzero()[0], values[go_on].argmax(axis=1)
        violated = values[rows, choice] < -LATE / 2
        if dispatcher.limited:
            further = e[rows].replace(allowed=values[rows] > least[rows, None], follows=True)
            regions = further.allowed & (choices.model == choices.model[choice, None])
            cost = self.policy.cost(further)
            gain = np.where(regions, values[rows] + self.policy.price * cost, -np.inf)
            offer = Offer(gain, cost, further.allowed, violated)
            choice, violated, _ = dispatcher.place(offer, further)
        elif dispatcher.ceiling is not None:
            dispatcher.ceiling.settle(0, float(e.carbon_g[rows, choice].sum()))
        return Next(best, go_on, choice, calls.cap[rows, choices.model[choice]], violated)

    def _by_region(self, chains: Chains, e: Estimates, dispatcher: Dispatcher) -> np.ndarray:
        """What each choice loses against its model's best region."""
        policy, usable = self.policy, self.policy.usable(e)
        loss = np.zeros(e.p.shape) if usable is None else BARRED * ~usable
        if policy.latency_ms is not None:
            wait = (1 + policy.gamma_l) * e.latency_ms * chains.belief.stretch
            loss = loss + LATE * (wait > chains.left * policy.latency_ms)
        for controller in dispatcher.controllers:
            loss = loss + LATE * controller.closed(e)
        cost = policy.cost(e) + (0 if dispatcher.limited else shadow_prices_of(policy, self.choices))
        cost = policy.price * cost
        return loss + cost - self.choices.over_regions(np.minimum, np.where(loss > 0, cost.max(), cost))
