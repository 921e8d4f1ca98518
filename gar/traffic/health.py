"""A running router's condition, for JSON."""

from typing import Any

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
        outlook and outlook.status != "holds" and str(outlook),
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


def _arm(sums: Sums) -> dict[str, Any]:
    latency_ms = sums.latency_ms / sums.timed if sums.timed else None
    totals = sums.summary()
    return {key: totals[key] for key in ("requests", "carbon_g", "cost_usd")} | {
        "mean_latency_ms": latency_ms
    }
