"""Write the example traffic beside this script: two months of a gateway's log. All of it is simulated."""

import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

from make_example import MODELS, TASKS, queries, write

TEAMS = {"maths": "finance", "code": "platform", "support": "support"}
SHARES = {"llama-3.1-8b": 0.1, "gemma-2-27b": 0.2, "llama-3.1-70b": 0.7}


def requests(rng, n):
    start = datetime(2026, 1, 1, tzinfo=UTC)
    times = sorted(start + timedelta(seconds=rng.randrange(59 * 86400)) for _ in range(n))
    for time, (query, _) in zip(times, queries(rng, n, "req-"), strict=True):
        (model,) = rng.choices(list(SHARES), list(SHARES.values()))
        length = TASKS[query["dataset"]][0] * MODELS[model][1] * rng.lognormvariate(0, 0.3)
        yield {
            "request_id": query["query_id"],
            "timestamp": f"{time:%Y-%m-%dT%H:%M:%SZ}",
            "team": TEAMS[query["dataset"]],
            "dataset": query["dataset"],
            "model": model,
            "prompt_tokens": len(query["prompt"]) // 4,
            "completion_tokens": round(length),
            "cache_hit": rng.random() < 0.04,
            "prompt": query["prompt"],
        }


if __name__ == "__main__":
    write(Path(__file__).parent / "example-traffic.csv", list(requests(random.Random(1), 600)))
