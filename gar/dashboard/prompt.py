"""Type a prompt, and see where it goes and why."""

import ipywidgets as w

from gar.dashboard.markup import MACROS, box, card, html, reveal
from gar.dashboard.outcome import Outcome
from gar.dashboard.session import Session


class PromptTab:
    title = "Try a prompt"

    def __init__(self, session: Session) -> None:
        self.prompt = w.Textarea(description="Prompt", placeholder="What is 17 * 23?", rows=4)
        self.dataset = w.Dropdown(description="Dataset tag")
        self.answer = html()
        for field in (self.prompt, self.dataset):
            session.on(field, lambda _: None)  # the page is drawn after every action
        self.view = box("gar-stack", card("Where would this go?", self.prompt, self.dataset, self.answer))

    def show(self, outcome: Outcome) -> None:
        queries = outcome.setup.study.log.queries
        tags = sorted(set(filter(None, [] if queries.dataset is None else queries.dataset)))
        self.dataset.options = [("none", ""), *zip(tags, tags, strict=True)]
        self.dataset.value = self.dataset.value or ""
        reveal(self.dataset, bool(tags))
        if not self.prompt.value.strip():
            self.answer.value = MACROS.hint("The router answers as you type. No model is called.")
            return
        decision = outcome.router.decide(self.prompt.value, charge=False, dataset=self.dataset.value or None)
        explanation = outcome.router.explain(decision)
        self.answer.value = MACROS.explanation(explanation, decision.violated, queries.prompt is not None)
