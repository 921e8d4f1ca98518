"""One request from its first call to the answer that stands."""

from collections.abc import Callable
from dataclasses import dataclass
from math import exp, nan
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gar._utils import GarError
from gar.data import CHARACTERS_PER_TOKEN, ModelMetadata
from gar.estimators.regression import expit
from gar.policies.ceiling import PRESSED
from gar.router.decision import Decision

UNCOUNTED = 0.75  # a token may be as short as this share of the four characters that are assumed


@dataclass(frozen=True)
class Reply:
    """What a model answered. `confidence` is a probability or a log-probability, measured as in the log.

    `cut` says that it stopped at a token limit. Left out, it is true if it used all of the router's cap.
    `output_tokens` count any reasoning too. Left out, they are a quarter of the text's characters.
    """

    text: str | None = None
    output_tokens: float | None = None
    confidence: float | None = None
    cut: bool | None = None
    input_tokens: float | None = None
    latency_ms: float | None = None  # `run` times the call if this is left out

    def __post_init__(self) -> None:
        if not isinstance(self.text, str | None):
            raise GarError(f"A reply's text is of type {type(self.text).__name__}. Give text.")
        if self.text is None and self.output_tokens is None:
            raise GarError("A reply needs its text, or its output_tokens.")
        for name in ("output_tokens", "input_tokens", "latency_ms"):
            if (value := getattr(self, name)) is not None and not (_is_number(value) and 0 <= value < 1e12):
                raise GarError(f"A reply's {name} is {value!r:.40}. Give a number, 0 or more.")
        if self.confidence is not None and (not _is_number(self.confidence) or self.confidence > 1 + 1e-6):
            raise GarError(
                f"A reply's confidence is {self.confidence!r:.40}. "
                "Give a probability from 0 to 1, or a log-probability below 0."
            )

    @property
    def tokens(self) -> float:
        return (
            len(self.text or "") / CHARACTERS_PER_TOKEN if self.output_tokens is None else self.output_tokens
        )

    @property
    def empty(self) -> bool:
        return self.text is not None and not self.text.strip()

    @property
    def probability(self) -> float:
        """The confidence, or NaN. A 0 is taken for a logarithm: no model gives its own answer no chance."""
        given = nan if self.confidence is None else float(self.confidence)
        return exp(given) if given <= 0 else given


class Call(NamedTuple):
    """One call that was made. Its carbon and dollars are for the tokens that it really used."""

    decision: Decision
    reply: Reply
    cut: bool
    carbon_g: float
    cost_usd: float | None

    @property
    def model(self) -> ModelMetadata:
        return self.decision.model

    @property
    def params(self) -> dict[str, Any]:
        return self.decision.params


class Run:
    """`model` and `reply` are the answer that stands, and `calls` lists every call made.

    `GARRouter.run` gives a finished one. To drive one yourself, make the call that `next` names and report it
    to `answered`, until `next` is None. `first` is from `router.decide(..., cascade=True)`.
    """

    def __init__(
        self, router: Any, first: Decision, prompt: str | None = None, session_id: str | None = None
    ) -> None:
        self.router, self.calls, self.why_uncertified = router, list[Call](), first.why_uncertified
        self.next: Decision | None = first
        self._prompt, self._best, self._chains, self._e = prompt, 0, None, first.estimates
        self._session_id = session_id
        if first.may_follow:
            if first.estimates is None:
                raise GarError("A receipt has no estimates. Give the decision that it came from.")
            self._chains = router.cascade.planner.chains(first.estimates)
            self._e = first.estimates.after(np.array([first.choice]))
            self._e.pressed = np.zeros(1, dtype=bool)

    def answered(
        self,
        reply: Reply,
        carbon_g: float | None = None,
        available: np.ndarray | None = None,
        record: Callable[[list[Decision]], None] | None = None,
    ) -> Decision | None:
        """Take the reply to `next`, and give the call to make after it, if any.

        It gives the router its `feedback`, unless you have, and pass the `carbon_g` that came of it.
        `available` and `record` are those of `decide_many`.
        """
        if (made := self.next) is None:
            raise GarError("This request is finished, so it takes no more replies.")
        if not isinstance(reply, Reply):
            raise GarError(
                f"The call gave {type(reply).__name__}. Return gar.Reply(text=..., output_tokens=...)."
            )
        self.take(made, reply, carbon_g)
        self.next = self._chains and self._follow(available, record)
        if self.next is None and self.cut and made.may_follow and self.standing.decision.max_tokens is None:
            self.why_uncertified = self.why_uncertified or "no answer was whole, though the router set no cap"
        if self.next is None and self._session_id:
            with self.router.lock:
                self.router.sessions.put(self._session_id, self.model.name)
        return self.next

    def take(self, made: Decision, reply: Reply, carbon_g: float | None) -> None:
        """Count and judge an answer, without choosing what follows it."""
        cut, tokens = self._was_cut(made, reply), reply.tokens
        if cut and reply.output_tokens is None and not reply.empty:
            tokens = made.max_tokens or tokens
        if carbon_g is None:
            carbon_g = self.router.feedback(made, tokens, reply.input_tokens, cut)
        read = made.input_tokens if reply.input_tokens is None else reply.input_tokens
        self.calls.append(Call(made, reply, cut, carbon_g, made.model.cost_usd(read, tokens)))
        if self._chains:
            self._judge(self.calls[-1], tokens)

    def _was_cut(self, made: Decision, reply: Reply) -> bool:
        """To a cascade, an empty answer is as good as cut. Tokens that were not counted get some slack."""
        tokens = reply.tokens if reply.output_tokens is not None else reply.tokens / UNCOUNTED
        at_own_limit = reply.cut is None and tokens >= self._own_limit
        return made.is_cut(tokens, reply.cut) or at_own_limit or (made.may_follow and reply.empty)

    @property
    def _own_limit(self) -> float:
        """The caller's `max_tokens`, or NaN."""
        return nan if self._e is None or self._e.max_tokens is None else self._e.max_tokens.item()

    def _judge(self, call: Call, tokens: float) -> None:
        e: Any = self._e
        made, reply, router, chains = call.decision, call.reply, self.router, self._chains
        assert chains is not None
        model, limit = e.choices.model[made.choice : made.choice + 1], router.policy.latency_ms
        answers = chains.judge.read(None if call.cut else reply.text, reply.probability, tokens, self._prompt)
        if not call.cut and (lacks := chains.judge.lacks(model.item(), answers)):
            self.why_uncertified = self.why_uncertified or f"a reply had no {lacks}, and the log's had"
        waited = e.latency_ms.item(0, made.choice) if reply.latency_ms is None else reply.latency_ms
        self._chains = chains.after(
            model, answers, np.array([call.cut]), limit and np.array([waited / limit])
        )

    def _follow(self, available: np.ndarray | None, record: Any) -> Decision | None:
        e: Any = self._e
        router = self.router
        if self._own_limit >= 0:  # no call goes to a model that is expected to run into it
            fits = e.choices.spread(e.tokens) <= self._own_limit
            available = fits if available is None else fits & available
        if available is not None:
            e = e.replace(allowed=np.atleast_2d(available) & (True if e.allowed is None else e.allowed))
        with router.lock:
            best, go_on, choice, cap, violated = router.cascade.planner.follow(
                self._chains, e, router.cascade
            )
            self._best = best.item()
            if e.pressed.item():
                self.why_uncertified = self.why_uncertified or PRESSED
            if not go_on.item():
                return None
            decision = router.further(self.calls[0].decision, e, choice.item(), cap.item(), violated.item())
            decision = decision._replace(certified=self.certified, why_uncertified=self.why_uncertified)
            if record is not None:
                record([decision])
        return decision

    def choose(self) -> None:
        """Let the best answer in hand stand."""
        assert self._chains is not None
        self._best = self._chains.in_hand(self.router.cascade.planner.cut_price())[0].item()

    @property
    def standing(self) -> Call:
        """The call whose answer stands, or would if no more were made."""
        if not self.calls:
            raise GarError("No call of this request has been answered yet.")
        return self.calls[self._best]

    @property
    def model(self) -> ModelMetadata:
        return self.standing.model

    @property
    def reply(self) -> Reply:
        return self.standing.reply

    @property
    def cut(self) -> bool:
        return self.standing.cut

    @property
    def certified(self) -> bool:
        return self.why_uncertified is None

    @property
    def violated(self) -> bool:
        return any(call.decision.violated for call in self.calls)

    @property
    def carbon_g(self) -> float:
        return sum(call.carbon_g for call in self.calls)

    @property
    def cost_usd(self) -> float | None:
        bills = [call.cost_usd for call in self.calls]
        return None if None in bills else sum(filter(None, bills))

    @property
    def latency_ms(self) -> float:
        return sum(nan if call.reply.latency_ms is None else call.reply.latency_ms for call in self.calls)

    @property
    def p_correct(self) -> float | None:
        """The judge's chance that the answer that stands is right; None if no answer was judged."""
        if self._chains is None or not self.calls:
            return None
        belief = self._chains.belief
        return 0.0 if self.cut else expit(belief.logit[0, belief.called[0, self._best]]).item()

    @property
    def why(self) -> str:
        """A sentence on where the request stands."""
        if not self.calls:
            return "No call has been answered yet."
        name, p = self.model.name, self.p_correct
        state = (
            "was cut" if self.cut else "was not judged" if p is None else f"is right with a chance of {p:.0%}"
        )
        if self.next is not None:
            return f"The answer of {name} {state}, so {self.next.model.name} is called next."
        could = self._chains is not None and len(self.calls) < self._chains.plan.calls and not self.cut
        if could and self.why_uncertified == PRESSED:
            return f"The answer of {name} {state}, and stands: the carbon ceiling leaves room for no more."
        return f"The answer of {name} {state}, and stands{': no further call is worth making' * could}."

    def __repr__(self) -> str:
        models = " then ".join(call.model.name + " (cut)" * call.cut for call in self.calls)
        return f"Run({models or 'no call'}, {self.carbon_g:.3g} g CO2e. {self.why})"


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) or (isinstance(value, Real) and not isinstance(value, bool))
