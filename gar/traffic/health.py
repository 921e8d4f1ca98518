"""A running router's condition, for JSON."""

import time
from collections.abc import Iterator
from typing import Any

from gar.grid.times import DAY_S
from gar.policies.ceiling import HOLDS, Outlook
from gar.policies.demand import period_of
from gar.traffic.accounts import ROUTED, UNROUTED, Sums
from gar.traffic.live import Traffic


def health(traffic: Traffic) -> dict[str, Any]:
    """`status` is "degraded" while there are `problems`."""
    release, store, file = traffic.release, traffic.store, traffic.file
    router, standing = release.router, release.review.standing()
    with traffic.lock:
        routed, unrouted = traffic.totals(ROUTED), traffic.totals(UNROUTED)
    outlook = router.outlook
    problems = [
        *(_of_ceiling(traffic, outlook) if outlook else ()),
        standing.status not in ("holds", "none") and standing.text,
        store and store.problem,
        file and file.problem,
    ]
    about = {
        "id": release.name,
        "policy": router.policy.label,
        "models": router.pool.names,
        "regions": router.choices.regions,
        "grid": "live" if router.grid is release.live else "saved",
        "state_saved": store is not None and not store.problem,
        "certificate": standing._asdict(),
        "baseline": router.choices.today_name,
        "totals": Sums.of((routed, unrouted)).summary(),
    }
    if outlook is not None:
        about["ceiling"] = outlook._asdict()
    if traffic.share < 1 or unrouted.requests:
        arms = {ROUTED: _arm(routed), UNROUTED: _arm(unrouted) | {"would_save_g": unrouted.would_save_g}}
        about["trial"] = {"share": traffic.share, **arms}
    problems = list(filter(None, problems))
    return {"status": "degraded" if problems else "ok", "problems": problems, "router": about}


def _of_ceiling(traffic: Traffic, outlook: Outlook) -> Iterator[str]:
    if outlook.status != HOLDS:
        trial = f" But only routed requests can change, and {100 * traffic.share:g}% are routed."
        yield str(outlook) + trial * (traffic.share < 1)
    first = period_of(int(time.time() // DAY_S), outlook.period)[0]
    with traffic.lock:
        unmetered = sum(sums[2] for day, sums in traffic.ledger.totals.days.items() if day >= first)
    if unmetered:
        yield (
            f"The ceiling leaves out {unmetered:,} calls of this {outlook.period}, of unknown carbon. "
            "Give each call a model of the pool, and a region."
        )


def _arm(sums: Sums) -> dict[str, Any]:
    latency_ms = sums.latency_ms / sums.timed if sums.timed else None
    totals = sums.summary()
    return {key: totals[key] for key in ("requests", "carbon_g", "cost_usd")} | {
        "mean_latency_ms": latency_ms
    }
