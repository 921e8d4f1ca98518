"""A comparison for someone who has to decide: what to do, what it saves, and the risk.

The terminal, the notebook and the report all take their words from here.
"""

from html import escape
from typing import Any

import numpy as np
import pandas as pd

from gar._utils import CarbonUnit, carbon, dollars, figures, wrapped
from gar.policies import Cascade
from gar.policies.demand import PERIOD_DAYS
from gar.report.recommendation import RECOMMENDED, TODAY
from gar.router.coverage import CONFLICT

Facts = dict[str, str]  # a sentence or two under each of some short headings
SAME = 5e-4  # a smaller change would be shown as 0.0%
KEY = (  # to the table of policies
    "Carbon is for one request. The saving and the bill are against today, and brackets hold a 95% interval. "
    "95% of answers take no longer than p95. Macro is the mean of the tasks' accuracies. A violation is a "
    "pick that was expected to break a limit. The rows stop at different accuracies, so read the saving and "
    "the accuracy together."
)


class Briefing:
    """The words on a `Comparison`. `now` and `then` are its rows for today and for the recommendation."""

    def __init__(self, comparison: Any) -> None:
        self.of, self.advice, self.settings = comparison, comparison.recommendation, comparison.settings
        self.now, self.then = (comparison.table.loc[name].to_dict() for name in (TODAY, RECOMMENDED))
        self.run, self.today = self.advice.run, self.now["setting"]
        self.stays = not self.advice.routed and self.advice.name == self.today
        self.priced = bool(np.isfinite(self.now["cost_usd"] + self.then["cost_usd"]))
        self.out_of_reach = "cannot be held" in comparison.ceiling
        volume, period = self.settings.volume, self.settings.period
        self.yearly = volume * PERIOD_DAYS["year"] / PERIOD_DAYS[period] if volume and period else None

    # What to do.

    def action(self) -> str:
        """The headline, with no policy's name."""
        if self.advice.headline != f"Route with {self.advice.name}":
            return self.advice.headline
        if self.run.calls.max() > 1:
            return "Route each request, and ask another model if the answer looks wrong"
        return "Route each request to the model that suits it"

    def plan(self) -> str:
        """Where the requests would go, and why that is the advice."""
        if not self.advice.routed:
            return self.advice.reason
        models = _shares(self.of.models["share"].to_dict(), "to")
        regions = {name: used.mean() for name, used in self.run.went_to("region").items()}
        where = f" It runs {_shares(regions, 'in')}." * (len(regions) > 1)
        again = " Some go to more than one." * bool(self.run.calls.max() > 1)
        return (
            f"A router picks a model for each request, and sends {models}.{again}{where} {self.advice.reason}"
        )

    def effect(self) -> str:
        saving, change, bill = (self.then[name] for name in ("saving", "accuracy_change", "cost_change"))
        if not np.isfinite(saving):
            return f"Today ({self.today}) emits nothing by these figures, so there is no saving to state."
        if max(abs(saving), abs(change)) < SAME:
            return "Carbon and accuracy stay as they are."
        money = f" and {_more_or_less(bill, '{:.1%}')} money" if np.isfinite(bill) else ""
        emits, scores = (
            _more_or_less(-saving, "{:.1%}"),
            _more_or_less(change, "{:.1%}").replace("%", " points"),
        )
        text = f"Against today, that is {emits} carbon{money}, for {scores} accuracy."
        return f"{text} {self.no_saving()}".rstrip()

    def no_saving(self) -> str:
        """Why the advice emits more than today; or nothing, if it does not."""
        runs, certificate = "today's mix" if self.of.mixed else "today's model", self.of.certificate
        if not self.then["saving"] <= -SAME:
            return ""
        if certificate is None:
            return "It saves no carbon. If today is good enough, keep it."
        if self.now["accuracy"] < certificate.target:
            return (
                f"It saves no carbon, since {runs} is below the target. If today's accuracy is enough, keep "
                "it, or compare again with a lower target."
            )
        return (
            f"It saves no carbon. {runs.capitalize()} reaches the target on this log, but it breaks a limit, "
            "or the log is too short to be sure of it."
        )

    # What it saves.

    def savings(self) -> Facts:
        return _stated(
            {
                "Today": f"{self.today}.",
                "Carbon": self._carbon(),
                "Dollars": self.of.bill,
                "A year": self._year(),
            }
        )

    def _carbon(self) -> str:
        now, then, saving = 1000 * self.now["carbon_g"], 1000 * self.then["carbon_g"], self.then["saving"]
        if abs(then - now) <= SAME * now:
            return f"It stays at {carbon(now)} CO2e for 1,000 requests (modelled)."
        unit, change = CarbonUnit.of([now, then]), "falls" if then < now else "rises"
        return (
            f"It {change}{f' by {abs(saving):.1%}' if now else ''}, from {unit.amount(now)} to "
            f"{unit.amount(then)} CO2e for 1,000 requests (modelled). {self._carbon_range()}"
        ).rstrip()

    def _carbon_range(self) -> str:
        low, high = self.then["saving_low"], self.then["saving_high"]
        if not high - low >= SAME:
            return ""
        if low <= 0 <= high:
            return f"That may be chance: the 95% interval is from {high:.1%} less to {abs(low):.1%} more."
        return "The 95% interval is {:.1%} to {:.1%}.".format(*sorted([abs(low), abs(high)]))

    def _year(self) -> str:
        if self.yearly is None or self.stays:
            return ""
        grams, usd = (self.yearly * (self.now[name] - self.then[name]) for name in ("carbon_g", "cost_usd"))
        text = f"At {self.settings.volume:,.0f} requests a {self.settings.period}, it "
        text += f"{'saves' if grams >= 0 else 'adds'} {carbon(abs(grams))} CO2e"
        return text + (
            f", and {'saves' if usd >= 0 else 'adds'} {dollars(abs(usd))}." if self.priced else "."
        )

    # The risk.

    def risks(self) -> Facts:
        changes = {} if self.stays else {"Promise": self._promise(), "Tasks": self._worst_task()}
        limits = {
            "Limits": self._violations(),
            "Ceiling": self._ceiling(),
            "Note": " ".join(self.advice.notes),
        }
        answers = {"Latency": self._latency(), "Calls": self._calls(), "Cut off": self._cut()}
        return _stated({"Accuracy": self._accuracy()} | changes | answers | limits)

    def main_risk(self) -> str:
        """The part that fits on a phone's first screen."""
        task, now, then = self._task_loss()
        slower = self.then["latency_p95_ms"] > 1.1 * self.now["latency_p95_ms"]
        held = "no router can hold it" if self.out_of_reach else "holding it costs accuracy"
        others = {
            f'The task "{task}" loses most, from {now:.1%} to {then:.1%}.': now - then >= SAME,
            f"It is slower: {self._latency()}": slower,
            self._cut(): self.run.cut.any(),
            self._violations(): self.then["violations"] > 0.05,
            f"These figures would pass your carbon ceiling, and {held}.": CONFLICT in self.of.ceiling,
        }
        sure = "None is added, since nothing changes." if self.stays else self._promise()
        return " ".join([sure, *filter(others.get, others)])

    def _accuracy(self) -> str:
        change, low, high = (100 * self.then[f"accuracy_change{end}"] for end in ("", "_low", "_high"))
        interval = f" The 95% interval is {low:+.1f} to {high:+.1f} points." * (high - low >= 0.05)
        if abs(change) < 100 * SAME:
            return f"It stays at {self.now['accuracy']:.1%}.{interval}"
        way, wrong = ("falls", "more") if change < 0 else ("rises", "fewer")
        return (
            f"It {way} by {abs(change):.1f} points, from {self.now['accuracy']:.1%} to "
            f"{self.then['accuracy']:.1%}: {10 * abs(change):.0f} {wrong} wrong in 1,000 answers.{interval}"
        )

    def _promise(self) -> str:
        """How sure the accuracy is."""
        if (c := self.of.certificate) is None:
            return "Accuracy is not promised. It is only estimated from the log."
        share = f"{100 * (c.keep or 0):g}% of {c.kept_of} accuracy ({c.target:.1%} here)"
        target = share if c.keep else f"an accuracy of {c.target:.1%}"
        if not self.advice.routed and np.allclose(self.run.correct, self.of.today.correct):
            return "Every answer of the log scores as it does today."
        if not self.advice.routed and self.then["accuracy"] >= c.best_accuracy - 1e-12:
            return f"No model scores higher on the log's {c.queries:,} queries. The target is {target}."
        if self.advice.routed and not c.holds:
            return f"Accuracy is not promised. The log cannot show that it keeps {target}."
        if c.confidence == 0.5:
            return f"Accuracy is not promised. It aims at {target} with no safety margin, and may well miss."
        if self.advice.routed and CONFLICT in self.of.ceiling:
            return f"Accuracy is not promised, since your carbon ceiling comes before keeping {target}."
        sure = f"With {100 * c.confidence:g}% confidence, it keeps {'at least ' * bool(c.keep)}{target}"
        return f"{sure}, on average over traffic like the log's {c.queries:,} queries."

    def _task_loss(self) -> tuple[str, float, float]:
        """The task that loses most, with its accuracy now and then. A lone task loses nothing of its own."""
        scores = pd.DataFrame({"now": self.of.today.correct, "then": self.run.correct})
        means = scores.groupby(self.run.dataset.astype(str)).mean()
        task = (means["then"] - means["now"]).idxmin()
        return (task, means.at[task, "now"], means.at[task, "then"]) if len(means) > 1 else ("", 0.0, 0.0)

    def _worst_task(self) -> str:
        (task, now, then), tasks = self._task_loss(), self.of.tasks
        if now - then < SAME:
            return "No task loses accuracy on the log." * (len(tasks) > 1)
        text = (
            f'"{task}" loses most, from {now:.1%} to {then:.1%} on its {tasks.at[task, "queries"]:,} queries.'
        )
        if not (self.advice.routed and (c := self.of.certificate) and c.holds and c.confidence > 0.5):
            return text
        if CONFLICT in self.of.ceiling:
            return text
        if task in c.certified_tasks:
            return f"{text} The promise holds for this task too."
        return f"{text} The promise is for the average, and not for this task."

    def _latency(self) -> str:
        if np.isnan(self.run.latency_ms).any():
            return "Not known. Add latency_ms to the log, or ms_per_token to the pool."
        text = f"95% of answers take at most {_seconds(self.then['latency_p95_ms'])}"
        if not (self.stays or np.isnan(self.of.today.latency_ms).any()):
            text += f", against {_seconds(self.now['latency_p95_ms'])} today"
        if limit := self.settings.latency_ms:
            text += f". {self.then['in_time']:.1%} meet the limit of {_seconds(limit)}"
        return f"{text}."

    def _calls(self) -> str:
        if self.run.calls.max() == 1:
            return ""
        return (
            f"It makes {self.run.calls.mean():.2f} calls for each request, all counted here. So it must "
            "see the answers: use router.run, the service's feedback or LiteLLM."
        )

    def _cut(self) -> str:
        if self.run.cut.any():
            return f"{self.run.cut.mean():.1%} of final answers are cut at a token cap, and count as wrong."
        return "No final answer is cut off on the log." * (self.advice.name == Cascade.label)

    def _violations(self) -> str:
        share = self.then["violations"]
        return f"For {share:.1%} of requests, the pick is expected to break a limit that is set." * (
            share > 0
        )

    def _ceiling(self) -> str:
        return self.of.ceiling and f"{self.of.ceiling} The other figures are for a run with no ceiling."

    # How to switch it on.

    def steps(self) -> tuple[str, str]:
        """The words that go before the command, and those that go after it."""
        unused = self.of.models.loc[~self.of.models["worth_using"], "verdict"]
        verdicts = "".join(
            f" {name} is {verdict[0].lower()}{verdict[1:]}" for name, verdict in unused.items()
        )
        if self.advice.routed:
            serve = "Then serve router.gar with gar serve or the LiteLLM plugin. Both have a shadow mode"
            return "To fit it", f"{serve}, to try it without changing any request.{verdicts}"
        do = "Change nothing." if self.stays else f"Send every request to {self.advice.name}."
        if self.out_of_reach:
            return "To fit one all the same", f"{do} No router can hold your carbon ceiling.{verdicts}"
        if self.of.ceiling:
            return "To fit one", f"{do} But only a router can hold your carbon ceiling.{verdicts}"
        return "To fit one all the same", f"{do} No router is needed.{verdicts}"

    def _parts(self) -> list[tuple[str, Facts]]:
        return [("Saving", self.savings()), ("Risk", self.risks())]

    def text(self, width: int | None = None) -> str:
        def lines(text: str, lead: str = "  ") -> str:
            return lead + text if width is None else wrapped(text, width, lead)

        headline, (before, after) = self.advice.headline, self.steps()
        parts = [[lines(f"{headline}.", "Recommendation: "), lines(f"{self.effect()} {self.plan()}")]]
        parts += [
            [name, *(lines(v, f"  {k:<10}") for k, v in facts.items())] for name, facts in self._parts()
        ]
        steps = [f"  {before}: {self.of.command}", lines(after)]  # a command stays whole, to be copied
        parts.append(["Next step", *(steps if self.advice.routed else steps[::-1])])
        return "\n\n".join("\n".join(part) for part in parts)

    def html(self) -> str:
        """The same, for a notebook."""
        before, after = self.steps()
        parts = [f"<h3>{escape(self.advice.headline)}</h3><p>{escape(f'{self.effect()} {self.plan()}')}</p>"]
        for name, facts in self._parts():
            items = "".join(f"<li><b>{label}:</b> {escape(fact)}</li>" for label, fact in facts.items())
            parts.append(f"<h4>{name}</h4><ul>{items}</ul>")
        steps = [f"<p>{before}:</p><pre>{escape(self.of.command)}</pre>", f"<p>{escape(after)}</p>"]
        return "".join([*parts, "<h4>Next step</h4>", *(steps if self.advice.routed else steps[::-1])])


def _stated(facts: Facts) -> Facts:
    return {label: fact for label, fact in facts.items() if fact}


def _more_or_less(change: float, form: str) -> str:
    return (
        f"{form.format(abs(change))} {'more' if change > 0 else 'less'}"
        if abs(change) >= SAME
        else "the same"
    )


def _shares(shares: dict[str, float], word: str) -> str:
    """
    >>> _shares({"a": 0.2, "b": 0.797, "c": 0.003, "d": 0}, "to")
    '80% to b, 20% to a and under 1% to c'
    """
    used = sorted(filter(shares.get, shares), key=lambda name: -shares[name])
    *rest, last = (
        f"{f'{shares[name]:.0%}' if shares[name] >= 0.01 else 'under 1%'} {word} {name}" for name in used
    )
    return f"{', '.join(rest)} and {last}" if rest else last


def _seconds(ms: float) -> str:
    return f"{ms:.0f} ms" if ms < 1000 else f"{figures(ms / 1000)} s"
