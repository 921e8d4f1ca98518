"""Type a prompt, and see where it goes and why."""

import time
from collections import Counter

import ipywidgets as w
import numpy as np

from gar.dashboard.markup import MACROS, box, card, html, reveal
from gar.dashboard.outcome import Outcome
from gar.dashboard.session import Session
from gar.grid.times import HOUR_S
from gar.policies import Result
from gar.router.decision import Decision
from gar.router.run import Reply, Run


class PromptTab:
    title = "Try a prompt"

    def __init__(self, session: Session) -> None:
        self.prompt = w.Textarea(description="Prompt", placeholder="What is 17 * 23?", rows=4)
        self.dataset = w.Dropdown(description="Dataset tag")
        self.reply = w.Textarea(description="An answer to the first call, to see what would follow", rows=2)
        self.answer, self.example = (
            html(),
            w.Button(description="Take one from the log").add_class("gar-quiet"),
        )
        self._examples = np.random.default_rng(0)
        session.on(self.example, lambda _: self._take_example(session.outcome))
        fields = self.prompt, self.dataset, self.reply
        for field in fields:
            session.on(field, lambda _: None)  # the page is drawn after every action
        self.view = box(
            "gar-stack", card("Where would this go?", self.prompt, self.example, *fields[1:], self.answer)
        )

    def show(self, outcome: Outcome) -> None:
        queries, wait_s = outcome.setup.study.log.queries, outcome.setup.wait_hours * HOUR_S
        tags, tag = (
            sorted(set(filter(None, [] if queries.dataset is None else queries.dataset))),
            self.dataset.value,
        )
        self.dataset.options = [("none", ""), *zip(tags, tags, strict=True)]
        self.dataset.value = tag if tag in tags else ""
        reveal(self.dataset, bool(tags))
        reveal(self.example, queries.prompt is not None)
        reveal(self.reply, outcome.policy.alone is not outcome.policy)
        if not self.prompt.value.strip():
            self.answer.value = MACROS.hint("The router answers as you type. No model is called.")
            return
        router, deadline = outcome.router(), time.time() + wait_s if wait_s else None
        decision = router.decide(
            self.prompt.value,
            charge=False,
            cascade=True,
            dataset=self.dataset.value or None,
            deadline=deadline,
        )
        calls = self._chain(outcome, decision) if outcome.policy.judges else ""
        self.answer.value = MACROS.explanation(router.explain(decision), outcome, calls)

    def _take_example(self, outcome: Outcome) -> None:
        """A held-out one. A prompt that is unlike the log would only get the most accurate model."""
        query = outcome.backtest.log.queries[int(self._examples.integers(len(outcome.backtest)))]
        self.prompt.value, self.dataset.value, self.reply.value = query.prompt or "", query.dataset or "", ""

    def _chain(self, outcome: Outcome, first: Decision) -> str:
        def after(reply: Reply) -> Run | None:
            if not first.may_follow:
                return None
            (run := Run(outcome.router(), first, self.prompt.value)).answered(reply)
            return run

        if_cut = first.max_tokens and after(Reply(output_tokens=first.max_tokens, cut=True))
        typed = self.reply.value.strip() and after(Reply(self.reply.value))
        return MACROS.chain(first, if_cut, typed, _second_calls(outcome.run, first.choice))


def _second_calls(run: Result, first: int) -> list[tuple[str, float]]:
    """Where the requests went next that began with this choice's model, as shares. No name is no call."""
    choices = run.choices
    second = run.called[choices.model[run.called[:, 0]] == choices.model[first], 1]
    counts = Counter(choices.items[choice].name if choice >= 0 else "" for choice in second)
    return [(name, count / len(second)) for name, count in counts.most_common()]
