"""The log that a run's outcomes make."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any

import pandas as pd

from gar._utils import to_csv
from gar.data.gateways import name_in
from gar.data.readers.scores import LEFT_OPEN, MODEL_LABELLED
from gar.traffic.collect.calls import Outcome
from gar.traffic.collect.plan import Job, Outcomes, Plan
from gar.traffic.collect.scoring import can_match, matches, verdict_in, without_thinking

LOST, UNSCORED = LEFT_OPEN
FORMATS: dict[str, Callable[[pd.DataFrame], bytes]] = {
    ".csv": lambda rows: to_csv(rows)[0].encode(),
    ".jsonl": lambda rows: rows.to_json(orient="records", lines=True, double_precision=15).encode(),
    ".parquet": lambda rows: rows.to_parquet(index=False),
}
_COUNTS = dict.fromkeys(("input_tokens", "output_tokens", "max_tokens"), "Int64")
_GAPS = {
    "failed": "failed, and count as wrong",
    LOST: "were lost, and have no score",
    UNSCORED: "got no verdict, and have no score",
}


def rows_of(plan: Plan, outcomes: Outcomes) -> pd.DataFrame:
    entry_for, rows = cache(partial(name_in, plan.pool)), []
    for job in plan.jobs:
        request, model = job.request, plan.pool[job.call.name]
        answer = Outcome("failed", f"Not sent: {job.obstacle!s}.") if job.obstacle else outcomes[job.call.key]
        read, written = answer.input_tokens, answer.output_tokens
        row = {
            "query_id": request.id,
            "model": model.name,
            "correct": None,
            "scored_by": None,
            "status": answer.status,
            "error": answer.error,
            "input_tokens": read and round(read),
            "output_tokens": written and round(written),
            "latency_ms": answer.latency_ms,
            "cost_usd": answer.cost_usd or (model.cost_usd(read, written) if read and written else None),
            "confidence": answer.confidence,
            "cut": answer.cut,
            "dataset": request.dataset,
            "timestamp": request.time and datetime.fromtimestamp(request.time, UTC).isoformat(),
            "served_by": entry_for(request.model) or request.model,
            "needs": "|".join(job.query.needs or ()) or None,
            "max_tokens": job.query.max_tokens and round(job.query.max_tokens),
            "prompt": json.dumps(request.messages, ensure_ascii=False),
            "response": answer.response or None,
        } | (_scored(plan, job, answer, outcomes) if answer.status == "ok" else {})
        # JSON can hold half of an emoji, which no file can.
        rows.append(
            {k: v.encode(errors="replace").decode() if isinstance(v, str) else v for k, v in row.items()}
        )
    return pd.DataFrame(rows).astype(_COUNTS)


def notes_on(rows: pd.DataFrame, cached: int) -> Iterator[str]:
    for status, what in _GAPS.items():
        for model, causes in rows[rows["status"] == status].groupby("model", sort=False)["error"]:
            usual = Counter(causes).most_common(1)[0][0]
            yield f"Calls to {model} that {what}: {len(causes):,}. The usual cause: {usual}"
    if rows["status"].isin(LEFT_OPEN).any():
        yield "To ask again for the scores that are missing, add --retry-lost. Those calls may be paid twice."
    answered = rows[rows["response"].notna()].groupby("model", sort=False)["confidence"].count()
    if unsure := list(answered.index[answered == 0]):
        yield f"{', '.join(unsure)} gave no log-probabilities, so the log has no confidence for them."
    if cached:
        yield f"Answers from a cache, whose tokens, latency and cost are left empty: {cached:,}."


def _scored(plan: Plan, job: Job, answer: Outcome, outcomes: Outcomes) -> dict[str, Any]:
    text, reference = without_thinking(answer.response), job.request.reference or ""
    if can_match(reference):
        return {"correct": float(matches(text, reference)), "scored_by": "reference"}
    if (call := plan.verdict_call(job, answer)) is None:
        return {"correct": 0.0, "scored_by": "empty answer"}
    verdict = outcomes[call.key]
    if (score := verdict_in(verdict.text, text)) is None:
        return {"status": UNSCORED, "error": f"The judge: {verdict.error}"}
    own = ", which is in the pool" * bool(plan.judge_in_pool)
    return {"correct": score, "scored_by": f"{MODEL_LABELLED} by {plan.judge}{own}"}
