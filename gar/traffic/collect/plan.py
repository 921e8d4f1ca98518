"""What is to be asked: each sampled request on each entry of the pool, and then of the judge."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from gar._utils import GarError
from gar.data import CHARACTERS_PER_TOKEN, ModelMetadata, ModelPool, Queries, Query
from gar.data.abilities import FATAL, Obstacle
from gar.data.efforts import effort_in, may_think, reasons
from gar.data.gateways import GatewayLog, Request, name_in
from gar.data.imputation import DEFAULT_TOKENS
from gar.data.queries import MAX_TOKENS
from gar.traffic.collect.calls import UNSENT, Call, Outcome
from gar.traffic.collect.costs import Bill
from gar.traffic.collect.scoring import INSTRUCTIONS, can_match, judge_messages, without_thinking
from gar.traffic.requests import query_of, room_in

VERDICT_TOKENS, THINKING_TOKENS = 80, 1000  # guesses, until the model has answered

Outcomes = Mapping[str, Outcome]


class Job(NamedTuple):
    """One request on one entry: a row of the log."""

    request: Request
    query: Query
    call: Call
    obstacle: Obstacle | None  # why it is not sent


class Plan:
    def __init__(self, pool: ModelPool, names: Mapping[str, str], judge: str | None) -> None:
        self.pool, self.judge, self._names = pool, judge, {pool[key].name: to for key, to in names.items()}
        sent_as = {to: name for name, to in self._names.items()}
        self.judge_in_pool = judge and (name_in(pool, judge) or sent_as.get(judge))
        self._judge = pool[self.judge_in_pool] if self.judge_in_pool else None
        if judge and not self._judge:
            with suppress(GarError):  # the bill then says that its figures are unknown
                self._judge = ModelMetadata.look_up(judge, pool.largest.region)

    def draw(self, traffic: GatewayLog, n: int, seed: int) -> list[str]:
        """Sample the requests, which makes the `jobs`. It returns what to say of them."""
        requests = traffic.sample(n, seed, self._objection)
        passed = [f"Requests passed over since {why}: {k:,}." for why, k in traffic.passed_over.items()]
        if not requests and passed:
            fix = "Use a pool and a judge that they allow, or other traffic."
            raise GarError(" ".join([f"{traffic.source} has no request that can be sent.", *passed, fix]))
        if not requests:
            raise GarError(
                f"{traffic.source} has no whole prompts: they are missing, redacted or cut short. Add a "
                "column messages or prompt. In LiteLLM, set store_prompts_in_spend_logs, or use a callback."
            )
        if not self.judge and (bare := sum(not can_match(one.reference) for one in requests)):
            raise GarError(
                f"Nothing can score the answers: {bare:,} of the {len(requests):,} sampled requests have no "
                "short reference. Name a model to grade them with --judge MODEL, or add a column reference."
            )
        self.jobs = [job for request in requests for job in self._jobs(request)]
        fewer = ", all that were found with a whole prompt" * (len(requests) < n)
        return [*traffic.notes, f"Sampled {len(requests):,} requests{fewer}.", *passed, *self._notes()]

    def verdict_call(self, job: Job, answer: Outcome) -> Call | None:
        """None where no judge is needed: there is a reference to match, or nothing to grade."""
        text = without_thinking(answer.response)
        if not text or can_match(job.request.reference):
            return None
        asked = {"messages": job.request.messages, **job.request.params}
        return self._to_judge(judge_messages(asked, text, job.request.reference))

    def calls(self, outcomes: Outcomes) -> Iterator[tuple[Job, Call]]:
        """Every call that is known so far. One to the judge is known once its answer is."""
        for job in (job for job in self.jobs if not job.obstacle):
            yield job, job.call
            if verdict := self.verdict_call(job, outcomes.get(job.call.key, UNSENT)):
                yield job, verdict

    def likely(self, outcomes: Outcomes) -> Bill:
        """The bill for what is still to be asked."""
        lengths, waiting = defaultdict[str, list[float]](list), dict[str, tuple[Job, Call]]()
        for job, call in self.calls(outcomes):
            if (outcome := outcomes.get(call.key, UNSENT)).status == "open":
                waiting[call.key] = job, call
            elif outcome.output_tokens:
                lengths[call.name].append(outcome.output_tokens)
        usual = {name: fmean(some) for name, some in lengths.items()}

        def written(call: Call, guess: float) -> float:
            thinks = reasons(effort_in({k: v for k, v in call.body.items() if k != "messages"}))
            name = (call.model and call.model.like) or call.body["model"]
            guess += THINKING_TOKENS * (may_think(name) if thinks is None else thinks)
            return min(usual.get(call.name, guess), room_in(call.body) or np.inf)

        bill, judging = Bill(self.pool), self._to_judge([])
        for job, call in waiting.values():
            read = job.request.input_tokens or job.query.input_tokens or 0
            answer = job.request.output_tokens or DEFAULT_TOKENS
            if not call.judges:
                bill.count(call, read, written(call, answer))
            if not can_match(job.request.reference):
                read += answer + len(INSTRUCTIONS) / CHARACTERS_PER_TOKEN
                bill.count(judging, read, written(judging, VERDICT_TOKENS))
        if judging.name in bill.sums:  # so that it is listed last
            bill.sums[judging.name] = bill.sums.pop(judging.name)
        return bill

    def _objection(self, request: Request) -> str | None:
        """The endpoint picks the region, so a request must allow all of an entry's. The judge sees it too."""
        readers = {model.name: model.regions for model in self.pool}
        entries = (*readers, *self._names.values())
        if self.judge and self.judge not in entries and not can_match(request.reference):
            readers[self.judge] = ()
        for name, regions in readers.items():
            if not request.allows(name, regions):
                where = f"in {', '.join(regions)}" if regions else "a judge that is not in the pool"
                return f"their allowed_regions or allowed_models rule out {name} ({where})"
        return None

    def _notes(self) -> Iterator[str]:
        unsent = Counter((job.call.name, job.obstacle) for job in self.jobs if job.obstacle)
        for (name, obstacle), count in unsent.items():
            yield f"Requests that are not sent to {name} ({obstacle!s}), and count as failed: {count:,}."
        if not all(can_match(job.request.reference) for job in self.jobs):
            own = " It is in the pool too, and may favour its own answers." * bool(self.judge_in_pool)
            yield f"Scores from the judge, {self.judge}, are model-labelled.{own}"

    def _jobs(self, request: Request) -> Iterator[Job]:
        query = query_of(request.messages, request.params)
        one, none = Queries.of(query), np.zeros((1, len(self.pool)))
        found = self.pool.abilities.obstacles(one, one.prompt_tokens(), none)
        for model, obstacle in zip(self.pool, (none if found is None else found)[0], strict=True):
            body = self._body(model, request.messages, request.params)
            call = Call(model.name, model, body, {} if "logprobs" in body else {"logprobs": True})
            yield Job(request, query, call, Obstacle(int(obstacle)) if obstacle >= FATAL else None)

    def _to_judge(self, messages: list[dict[str, Any]]) -> Call:
        if self.judge in self.pool.names:
            body = self._body(self.pool[self.judge or ""], messages, {})
        else:
            body = {"model": self.judge, "messages": messages}
        return Call(f"{self.judge} (judge)", self._judge, body, {"temperature": 0}, judges=True)

    def _body(self, model: ModelMetadata, messages: Any, logged: Mapping[str, Any]) -> dict[str, Any]:
        own = dict(model.params)
        own |= own.pop("extra_body", None) or {}  # as OpenAI's client sends it
        replaced = MAX_TOKENS if room_in(own) else ()
        params = {key: value for key, value in logged.items() if key not in replaced} | own
        return params | {"model": self._names.get(model.name, model.name), "messages": messages}
