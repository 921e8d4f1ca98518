"""What each task keeps, since a mean can hide a task that suffers."""

from collections.abc import Collection, Mapping, Sequence
from math import inf

from gar._utils import columns

MOST_TASKS = 30  # in a table
BEST = "the best model's"  # whose accuracy is kept, unless it is today's


def task_rows(
    tasks: Mapping[str, Sequence[float]], certified: Collection[str] = (), of: str = BEST
) -> list[list[str]]:
    """A table of what each task keeps, as text, with its headings. Those that keep least come first."""
    rows = [["Task", "Queries", "Accuracy", of.removeprefix("the ").capitalize(), "Kept", "Certified"]]
    kept = {tag: ours / best if best else inf for tag, (_, ours, best) in tasks.items()}
    for tag in sorted(kept, key=kept.__getitem__)[:MOST_TASKS]:
        (n, ours, best), promise = tasks[tag], "on its own" if tag in certified else "no"
        share = f"{kept[tag]:.1%}" if best else ""
        rows.append([tag, f"{n:,.0f}", f"{ours:.1%}", f"{best:.1%}", share, promise])
    return rows if certified else [row[:-1] for row in rows]


def task_table(tasks: Mapping[str, Sequence[float]], certified: Collection[str] = (), of: str = BEST) -> str:
    """The same for a terminal; or nothing, if there is just one task."""
    if len(tasks) < 2:
        return ""
    rows, which = task_rows(tasks, certified, of), f" (the lowest {MOST_TASKS})" * (len(tasks) > MOST_TASKS)
    lead = f"What each task keeps of {of} accuracy, in a replay of the log"
    return f"{lead}{which}:\n{columns(rows, '<>>>><'[: len(rows[0])])}"
