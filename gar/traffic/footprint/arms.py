"""Routed against unrouted traffic, in a ledger that a shadow run or a share of the traffic has filled."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import t as student
from sqlalchemy import Select, case, func, select

from gar._utils import figures
from gar.traffic.footprint.usage import listed
from gar.traffic.sql.tables import calls

Frame = Callable[[Select[Any]], pd.DataFrame]
_MEANS = {"carbon_g": calls.c.carbon_g, "cost_usd": calls.c.cost_usd, "latency_ms": calls.c.latency_ms}
_ARMS = ["routed", "unrouted"]


def compare_arms(frame: Frame) -> tuple[pd.DataFrame | None, list[str]]:
    """A row for each measure: each arm's mean for a request, and their difference with a 95% interval."""
    sums = [func.sum(calls.c.requests).label("requests")]
    sums.append(func.avg(case((calls.c.status == "estimated", 0.0), else_=1.0)).label("feedback"))
    for name, value in _MEANS.items():
        # A cascade's further call adds carbon and dollars, but no request. Only its last call has a latency.
        count = func.count(value) if name == "latency_ms" else func.sum(calls.c.requests).filter(value >= 0)
        sums += [
            count.label(f"n_{name}"),
            func.sum(value).label(name),
            func.sum(value * value).label(f"{name}2"),
        ]
    live = calls.c.status != "carried"
    arms = frame(select(calls.c.arm.label("g0"), *sums).where(live).group_by(calls.c.arm)).set_index("g0")
    if "unrouted" not in arms.index:
        return None, []
    arms = arms.reindex(_ARMS).fillna({"requests": 0})
    rows = {"requests": arms["requests"].to_dict()}
    for name in _MEANS:
        n = arms[f"n_{name}"].where(arms[f"n_{name}"] > 0)
        mean = arms[name] / n
        noise = ((arms[f"{name}2"] / n - mean**2).clip(0) / (n - 1).where(n > 1)).to_numpy()
        freedom = (
            noise.sum() ** 2 / (noise**2 / (n.to_numpy() - 1)).sum() if noise.sum() > 0 else 1
        )  # Welch's
        gap, margin = mean["routed"] - mean["unrouted"], student.ppf(0.975, freedom) * np.sqrt(noise.sum())
        rows[name] = mean.to_dict() | {"difference": gap, "low": gap - margin, "high": gap + margin}
    rows["feedback"] = arms["feedback"].to_dict()
    notes = [
        "The intervals take each call as independent. Those of one session or cascade are not, so the true "
        "intervals are wider. The two compare fairly only if they ran at the same time, as with --share."
    ]
    return pd.DataFrame(rows).T, notes * bool(arms["requests"]["routed"]) + _would_have(frame)


def _would_have(frame: Frame) -> list[str]:
    c = calls.c
    sums = (func.sum(column).label(column.name) for column in (c.requests, c.pick_g, c.estimated_g))
    both = (c.pick_g + c.estimated_g).is_not(None)
    query = select(c.pick_model.label("g0"), both.label("both"), *sums)
    picks = frame(query.where(c.arm == "unrouted", c.pick_model.is_not(None)).group_by(c.pick_model, both))
    if picks.empty:
        return []
    notes = [
        f"Where it did not route, GAR would have picked {listed(picks.groupby('g0')['requests'].sum())}."
    ]
    requests, picked, sent = picks.loc[picks["both"] > 0, ["requests", "pick_g", "estimated_g"]].sum()
    if sent > 0:
        notes.append(
            f"On {requests:,.0f} of them, that is {figures(picked)} g against {figures(sent)} g as sent: "
            f"{abs(1 - picked / sent):.1%} {'less' if picked <= sent else 'more'}. "
            "Both are estimates from before the call, and say nothing of accuracy."
        )
    return notes
