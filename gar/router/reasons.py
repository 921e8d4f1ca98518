"""Why a pick won, what it trades, and why each other choice lost, in plain words."""

from math import inf
from typing import Any

import numpy as np

from gar._utils import CarbonUnit, carbon
from gar.data.abilities import Obstacle
from gar.grid.times import duration
from gar.policies import Epsilon, Estimates, Fixed, Policy, Price
from gar.policies.bill import overruns
from gar.policies.ceiling import BELOW_FLOOR, PRESSED
from gar.policies.dispatch import NOISE
from gar.policies.safeguards import Doubt

_CAPPED = "its region is capped, and is full or kept for requests that gain more"
_FULL = "regions that have had their share of requests"
_VIOLATION = "breaks a limit (a violation)"


class Reasons:
    """The words on one `Decision`, whose estimates are `e`. Each list has an entry for each choice."""

    def __init__(self, policy: Policy, decision: Any, e: Estimates) -> None:
        if e.allowed is not None and e.allowed.all():  # as it would be outside a batch
            e = e.replace(allowed=None)
        self.policy, self.decision, self.e, self.pick = policy, decision, e, decision.choice
        self.p, self.grams = e.p[0].tolist(), e.carbon_g[0].tolist()
        self.offer = offer = policy.offer(e)
        charge = decision.price * offer.cost[0]
        self.charge, self.values = charge.tolist(), (offer.gain[0] - charge).tolist()
        self.plain = (offer.plain_gain[0] - charge).tolist()  # with no safeguard
        self.top = self.values.index(max(self.values))  # the pick, but for budgets, caps and conversations
        self.doubt = 0 if e.doubt is None else e.doubt.item(0)
        self.kept = e.kept is not None and e.kept.item(0)
        self.pressed = decision.why_uncertified == PRESSED
        self.dear = overruns(e, policy)[0] > 0 if policy.max_cost else [False] * len(self.p)
        barred = [] if e.allowed is None else [(e.barred, e.allowed)]
        if e.allowed is not None and e.obstacle is not None:
            barred = [(e.barred, e.allowed | (e.obstacle > 0))]
            barred += [(str(one), e.obstacle != one) for one in Obstacle if one]
        self.limits = [(words, met[0].tolist()) for words, met in (*barred, *policy.limits(e))]

        # A user's rule may weigh anything, so the words that it inherits may not be true of it.
        own = any(not step.__module__.startswith("gar.") for step in (policy.gain, policy.cost))
        self.wins_by, self.loses_by = policy.wins_by, policy.loses_by
        if own and policy.wins_by in (Policy.wins_by, Price.wins_by):
            self.wins_by, self.loses_by = "the best score by its own rule", "has a lower score"
        # Whether the rule weighs accuracy against carbon, and nothing else.
        gains = zip(offer.plain_gain[0].tolist(), self.p, strict=True)
        self.weighs = self.wins_by == Price.wins_by and all(gain in (p, -inf) for gain, p in gains)
        # The pick is set against the most accurate choice or, if it is that, the one that emits least.
        allowed = [self.pick, *(range(len(self.p)) if e.allowed is None else np.flatnonzero(e.allowed[0]))]
        self.best = min(allowed, key=lambda i: (-self.p[i], self.grams[i]))
        least = min(allowed, key=lambda i: (self.grams[i], -self.p[i]))
        self.other = least if self.best == self.pick else self.best

    def outcome(self, choice: int) -> str:
        """A few words for a table."""
        e, pick, values, plain = self.e, self.pick, self.values, self.plain
        failed = self._failed(choice)
        if choice == pick:
            return "picked" + (f", though {failed}" if failed else "")
        if failed:
            return failed
        if self.kept and e.choices.model[choice] != e.choices.model[pick]:
            return "the conversation is on another model"
        if self.pressed and self.grams[choice] > self.grams[pick]:
            return "emits too much for the carbon ceiling"
        if not self.doubt and values[choice] < plain[choice] > plain[pick] + NOISE:
            return "less accurate than the certificate needs"
        if values[choice] == -inf and (self.doubt or not self.weighs or plain[choice] == -inf):
            return "not the most accurate on the log" if self.doubt else self._off_shortlist()
        if values[choice] > values[pick] + NOISE:
            if self.dear[choice]:
                return "would take the bill past its limit"
            if self.kept:
                return "the conversation is in another region"
            return _CAPPED if e.choices.capped else "does not fit in the budget just now"
        if values[choice] >= values[pick] - NOISE:
            return "tied, and is no faster"
        if not self.weighs:
            return self.loses_by
        if self.grams[choice] <= self.grams[pick]:
            return "saves too little carbon" if self.grams[choice] < self.grams[pick] else "less accurate"
        return "not worth its extra carbon" if self.p[choice] > self.p[pick] else Policy.loses_by

    def cause(self) -> str:
        """What decided the pick, as a clause."""
        e, policy, offer, violated = self.e, self.policy, self.offer, self.decision.violated
        pick, top, values = self.pick, self.top, self.values
        and_violates, passed_over = (
            f", and this one {_VIOLATION}" * violated,
            values[pick] < values[top] - NOISE,
        )
        if e.unserved is not None and e.unserved.item(0):
            return "no model can take this request (a violation), and this one comes nearest"
        if self.kept:
            return "the conversation is on this model" + f", though that {_VIOLATION}" * violated
        if self.pressed:
            return f"a more accurate choice would not fit under the carbon ceiling{and_violates}"
        if self.dear[pick] and violated and not offer.violated[0]:
            return "every choice would take the bill past its limit (a violation)"
        if self.dear[top] and passed_over:
            return f"the choice that it would rather take would put the bill past its limit{and_violates}"
        if values[pick] == -inf or (self.doubt and e.choices.model[top] != e.choices.model[pick]):
            return f"the choices that it would rather take are in {_FULL}{and_violates}"
        if violated:
            if offer.feasible is not None and not offer.feasible.any():
                return f"no choice {self._demands()} (a violation), so it takes {policy.falls_back_to}"
            if offer.violated[0]:
                return f"all that would do are {self._off_shortlist()} (a violation), so that is set aside"
            return f"the only choices that would do are in {_FULL} (a violation)"
        if self.doubt:
            since = f", since {Doubt.OWED!s}" * (self.doubt == Doubt.OWED)
            return f"it plays safe, and of the models that would do takes the most accurate on the log{since}"
        if passed_over:
            held = "is in a region whose share of requests is limited"
            held = held if e.choices.capped else "does not fit in the carbon budget just now"
            return f"the choice that it would rather take, {self._name(top)}, {held}"
        if self.plain[top] < max(self.plain) - NOISE:
            return "it has the least carbon at the accuracy that the certificate needs"
        if not self.weighs:
            wins_by = (
                "the best balance of accuracy and carbon" if self.wins_by == Price.wins_by else self.wins_by
            )
            among = " among the choices that would do" * (offer.feasible is not None)
            if policy.wins_by in (Policy.wins_by, Price.wins_by) and (demands := self._qualifies()):
                among = f" of any choice that {demands}"
            return f"it has {wins_by}{among}" + ", with dollars counted too" * bool(policy.dollar_price)
        if any(p > self.p[pick] and value > -inf for p, value in zip(self.p, self.plain, strict=True)):
            return "the carbon that it saves is worth more than the accuracy that it gives up"
        if self.p[self.best] > self.p[pick]:
            return f"no more accurate choice {self._qualifies()}"
        if self.other == pick:
            return "no other choice is more accurate or emits less"
        among = " that would do" * (offer.feasible is not None and not offer.feasible.all())
        return f"no other choice{among} saves enough carbon to be worth a loss of accuracy"

    def trade(self) -> str:
        """How much predicted accuracy it gives up against the most accurate choice, for how much carbon."""
        pick, other, p, grams = self.pick, self.other, self.p, self.grams
        most = "the most accurate choice" + " that is allowed" * (self.e.allowed is not None)
        if self.best != pick:
            text = f"Against {most}, {self._name(other)}, it gives up {self._exchange(pick, other)}."
        else:
            text = f"It is {most} ({p[pick]:.1%} predicted), so it gives up no accuracy"
            if other == pick:
                return f"{text}, and none emits less ({carbon(grams[pick])})."
            exchange = self._exchange(other, pick)
            text += f". The one that emits least, {self._name(other)}, would give up {exchange}."
        if failed := self._failed(other):
            return f"{text} That choice is ruled out: {failed}."
        return text + self._worth()

    def caveats(self) -> str:
        """What else the figures of the trade rest on."""
        decision, said = self.decision, []
        if (decision.waiting_saves_g or 0) > 0:
            wait = duration(decision.start.timestamp() - self.e.now.item(0))
            said.append(f"The carbon is forecast for after a wait of {wait}, which costs no accuracy.")
        if decision.max_tokens:
            said.append(f"These figures leave out its cap of {decision.max_tokens:,} tokens.")
        if decision.may_follow:
            said.append("That is this call alone: if its answer looks wrong, another model may be asked.")
        return " ".join(said)

    def _exchange(self, lesser: int, best: int) -> str:
        p, then, now = self.p, self.grams[lesser], self.grams[best]
        loss = "no predicted accuracy"
        if p[lesser] < p[best]:
            both = f"({p[lesser]:.1%} against {p[best]:.1%})"
            loss = f"{_points(p[best] - p[lesser])} of predicted accuracy {both}"
        if then == now:
            return f"{loss}, for the same carbon ({carbon(now)})"
        unit = CarbonUnit.of([then, now])
        both = f"({unit.amount(then)} against {unit.amount(now)})"
        if then > now:
            return f"{loss}, and emits {_share(then / now - 1) + ' ' if now else ''}more carbon {both}"
        return f"{loss} for {_share(1 - then / now)} less carbon {both}"

    def _worth(self) -> str:
        """The carbon price, as the accuracy that it would give for this saving; if the price decided."""
        pick, other = self.pick, self.other
        by_price = self.weighs and self.plain[pick] >= max(self.plain) - NOISE and self.plain[other] > -inf
        if not by_price or self.doubt or self.kept or self.pressed or self.decision.violated:
            return ""
        worth, budget = abs(self.charge[other] - self.charge[pick]), getattr(self.policy, "budget_g", None)
        if budget and not worth:
            return " The carbon budget has room just now, so accuracy alone decides."
        who = f"To hold its budget of {carbon(budget)} a request, the router now" if budget else "The router"
        amount = "any accuracy" if worth >= 1 else f"at most {_points(worth)}"
        return f" {who} gives up {amount} for a saving of that size."

    def _failed(self, choice: int) -> str:
        return " and ".join(words for words, met in self.limits if not met[choice])

    def _demands(self) -> str:
        """What a choice must do to be feasible, to follow "that"."""
        policy, floor = self.policy, self.policy.floor(self.e)
        demands = ["is allowed for this request"] * (self.e.allowed is not None)
        if floor is not None:
            demands.append(f"has a predicted accuracy of {100 * np.max(floor):.3g}% or more")
        if policy.latency_ms is not None:
            demands.append(f"is expected to answer well within {policy.latency_ms:,g} ms")
        if any(words not in ("too slow", BELOW_FLOOR) for words, _ in policy.limits(self.e)):
            demands.append("meets the policy's own limits")
        return " and ".join(demands)

    def _qualifies(self) -> str:
        """The same, to be on the shortlist too."""
        feasible = True if self.offer.feasible is None else self.offer.feasible
        shortened = (feasible & (self.offer.plain_gain == -inf)).any()
        return " and ".join(filter(None, [self._demands(), shortened and f"is not {self._off_shortlist()}"]))

    def _off_shortlist(self) -> str:
        policy = self.policy
        if isinstance(policy, Epsilon):
            return f"more than {_points(policy.epsilon)} below the best accuracy"
        if isinstance(policy, Fixed) and policy.c_cap:
            return f"over or too near the carbon cap of {carbon(policy.c_cap)}"
        return policy.not_shortlisted

    def _name(self, choice: int) -> str:
        item = self.e.choices.items[choice]
        return f"{item.name} in {item.region}"


def _points(accuracy: float) -> str:
    """
    >>> _points(0.051), _points(0.0002)
    ('5.1 points', '0.02 points')
    """
    return f"{100 * accuracy:.{1 if accuracy >= 0.001 else 2}f} points" if accuracy >= 5e-5 else "0.0 points"


def _share(share: float) -> str:
    """A small change is not rounded to none, nor a large one to all.

    >>> _share(0.875), _share(0.004), _share(0.998), _share(12)
    ('88%', '0.4%', '99.8%', '1,200%')
    """
    return f"{share:,.{1 if share < 0.01 or 0.99 < share < 1 else 0}%}"
