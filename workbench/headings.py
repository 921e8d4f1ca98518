"""The heading and format of each column in the notebooks' tables, beyond those of `gar.metrics`."""

from gar.report.formatting import Column

Headings = dict[str, Column]


def _at(form: str) -> Headings:
    targets = {f"at_{keep}": (f"At {keep}%", form) for keep in (99, 95, 90)}
    return targets | {"mean": ("Geometric mean", form)}


# By a notebook's number, or by the name of one of its tables, which comes first.
HEADINGS: dict[str, Headings] = {
    "00": {"joules": ("Joules a token", "g"), "p_correct": ("Chance of a right answer", ".3f")},
    "01": {
        "brier": ("Brier score", ".3f"),
        "ece": ("ECE", ".3f"),
        "auc": ("AUC", ".3f"),
        "coverage": ("Coverage", ".1%"),
        "latency_p95_ms": ("Mean predicted p95 (ms)", ",.0f"),
        "ours": ("Our grading", ".3f"),
        "published": ("Published", ".3f"),
        "gap": ("Gap", "+.3f"),
    },
    "02": {f"carbon_{keep}": (f"At {keep}% of its accuracy", ".1%") for keep in (95, 90)},
    "03": {"target": ("Target", ".3f"), "reachable": ("In reach in training", "")},
    "03_floors": {
        "tau": ("Floor τ", ".3f"),
        "aim": ("Aim", ".3f"),
        "trained": ("In training", ".3f"),
        "accuracy": ("Held out", ".3f"),
        "requests": ("Held-out queries", ","),
    },
    "04": {
        "eta": ("η", ".3g"),
        "window": ("W", ","),
        "budget_g": ("B (g)", "g"),
        "spent": ("Share of B spent", ".1%"),
    },
    "05": {"year": ("Year", "d")},
    "06": {
        "area": ("Area under the frontier", ".3f"),
        **{f"carbon_{keep}": (f"Carbon at {keep}%", ".3f") for keep in (95, 90)},
        **{f"ratio_{keep}": (f"Over ours, {keep}%", ".2f") for keep in (95, 90)},
    },
    "06_shuffles": {f"ratio_{keep}": (f"GAR over ours, {keep}%", ".2f") for keep in (95, 90)},
    "07": {
        "target": ("Keep", ".0%"),
        "confidence": ("Confidence", ".2f"),
        "size": ("Queries in the log", ",.0f"),
        "resamples": ("Resamples", ".0f"),
        "missed": ("Missed the target", ".1%"),
        "fell_back": ("Nothing certified", ".1%"),
        "kept": ("Accuracy kept", ".1%"),
        "carbon": ("Carbon, of always-largest", ".3f"),
        "covered": ("Covered", ".1%"),
        "limit": ("L (ms)", ",.0f"),
        "unflagged": ("In time, of those not flagged", ".1%"),
    },
    "08": {"share": ("B, of always-largest", ".0%"), "spent": ("Spent, of B", ".1%")},
    "08_shuffled": {
        "spent": ("Most spent, of B", ".1%"),
        "mean": ("Windows over, mean", ".1%"),
        "most": ("At worst", ".1%"),
    },
    "08_yearly": {
        "binds": ("Orders in which B binds", ".0%"),
        "off": ("Furthest from B", ".1%"),
        "behind": ("Points behind hindsight, mean", ".2f"),
        "worst": ("At worst", ".2f"),
    },
    "09": {
        "kept": ("Accuracy kept", ".1%"),
        "carbon": ("Carbon, of the best model's", ".1%"),
        "without": ("Kept without", ".1%"),
        "guarded": ("Kept with safeguards", ".1%"),
        "marked": ("Marked not certified", ".1%"),
        "share": ("Its share of the traffic", ".0%"),
        "informed": ("With the right figures", ".1%"),
        "spent": ("GAR-Budget spends, of B", ".0%"),
        "bill": ("Bill, of the largest model's", ".1%"),
    },
    "10": {"added": ("From this step", "+.1%")},
    "12": {
        **_at(".2f"),
        "tokens": ("Their share of its tokens", ".0%"),
        "long": ("Their accuracy", ".0%"),
        "all": ("Its accuracy", ".0%"),
        "carbon": ("Carbon", ".3f"),
        "calls": ("Calls a request", ".2f"),
        "keep": ("Promised", ".0%"),
        "target": ("Promised", ".0%"),
        "kept": ("Kept", ".1%"),
        "missed": ("Missed", ".1%"),
        "cut": ("Final answers cut", ".1%"),
        "best": ("Best model", ".3f"),
        "queries": ("Queries", ",.0f"),
    },
    "12_actions": _at(".3f"),
    "13": {
        "saved": ("Saved", ".1%"),
        "possible": ("With hindsight", ".1%"),
        "captured": ("Share of hindsight", ".3f"),
        "held_out": ("In the other months", ".3f"),
        "saving": ("Saved by waiting", ".1%"),
        "busiest": ("Busiest region", ".1%"),
    },
    "13_forecasts": {"captured": ("All months", ".3f"), "held_out": ("The other months", ".3f")},
}


def headings(number: str, table: str) -> Headings:
    return HEADINGS.get(number, {}) | HEADINGS.get(f"{number}_{table}", {})
