"""`gar.collect`."""

import sys
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path

from gar._utils import GarError, StrPath
from gar.data import Log, ModelPool
from gar.data.gateways import GatewayLog, read_traffic
from gar.data.readers import read_log
from gar.data.tables import TableSource
from gar.traffic.collect.caller import Caller
from gar.traffic.collect.calls import UNSENT, Outcome
from gar.traffic.collect.costs import Spending
from gar.traffic.collect.endpoint import Endpoint
from gar.traffic.collect.plan import Job, Plan
from gar.traffic.collect.rows import FORMATS, notes_on, rows_of
from gar.traffic.collect.scoring import verdict_in, without_thinking
from gar.traffic.collect.store import Store
from gar.traffic.collect.workers import work_through

MOST_AT_ONCE = 256
RESUME = "What was paid for is kept: run the same command to go on."


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def collect(
    traffic: TableSource | GatewayLog,
    pool: ModelPool,
    *,
    base_url: str,
    sample: int,
    out: StrPath,
    judge: str | None = None,
    names: Mapping[str, str] | None = None,
    yes: bool = False,
    concurrency: int = 4,
    rpm: float | None = None,
    timeout_s: float = 600,
    retry_failed: bool = False,
    retry_lost: bool = False,
    seed: int = 0,
    say: Callable[[str], None] = _say,
    progress: Callable[[int, int], None] | None = None,
) -> Log:
    """Replay a sample of real requests on every entry of the pool, score the answers, and write a log.

    It states the likely cost and asks first, unless `yes`. Called again with the same `out`, it pays only
    for what is new. `names` maps the pool's names to the endpoint's. See docs/collect.md.
    """
    out, limits = Path(out), {"sample": sample, "concurrency": concurrency, "rpm": rpm, "timeout": timeout_s}
    for name, value in limits.items():
        most = MOST_AT_ONCE if name == "concurrency" else 1_000_000
        if value is not None and not 0 < value <= most:
            raise GarError(f"{name} is {value}. Give a number above 0, and at most {most:,}.")
    if out.suffix.lower() not in FORMATS:
        raise GarError(f"Cannot write a log as {out}. End its name in one of {', '.join(FORMATS)}.")
    with closing(Endpoint(base_url, timeout_s)) as endpoint, Store(out) as store:
        store.check_log()
        traffic = traffic if isinstance(traffic, GatewayLog) else read_traffic(traffic)
        plan = Plan(pool, names or {}, judge and judge.strip())
        for note in plan.draw(traffic, sample, seed):
            say(note)
        _reopen(plan, store, retry_failed, retry_lost)
        if (likely := plan.likely(store.outcomes)).sums:
            say(f"To be sent to {endpoint}. The likely cost, with carbon modelled:\n{likely}")
            if not (yes or _agreed(say)):
                raise GarError("Nothing was sent or spent. To go ahead, answer y, or add --yes.")
            known = (
                (call.name, store.outcomes.get(call.key, UNSENT)) for _, call in plan.calls(store.outcomes)
            )
            proven = {name for name, outcome in known if outcome.status == "ok"}
            caller = Caller(endpoint, store, Spending(pool, likely), rpm, proven)
            _run(plan, caller, concurrency, say, progress or _in_tenths(say))
        else:
            say("Every call has been made already, so nothing is spent.")
        rows = rows_of(plan, store.outcomes)
        store.write_log(FORMATS[out.suffix.lower()](rows))
    for note in notes_on(rows, sum(store.outcomes.get(job.call.key, UNSENT).cached for job in plan.jobs)):
        say(note)
    return read_log(out)


def _reopen(plan: Plan, store: Store, failed: bool, lost: bool) -> None:
    """Only in memory, so that the file is as it was if the user then declines."""
    for _, call in list(plan.calls(store.outcomes)):
        outcome = store.outcomes.get(call.key, UNSENT)
        if outcome.error and (failed if outcome.status == "failed" and not call.judges else lost):
            store.outcomes[call.key] = UNSENT._replace(error=outcome.error)


def _agreed(say: Callable[[str], None]) -> bool:
    say("Go ahead? [y/N]")
    try:
        return input().strip().lower() in ("y", "yes")
    except (EOFError, OSError, RuntimeError, UnicodeError):  # there is nobody to ask
        return False


def _in_tenths(say: Callable[[str], None]) -> Callable[[int, int], None]:
    shown = {0}

    def tell(done: int, total: int) -> None:
        if (tenth := 10 * done // total) not in shown:
            shown.add(tenth)
            say(f"Collected {done:,} of {total:,} answers.")

    return tell


def _run(
    plan: Plan, caller: Caller, workers: int, say: Callable[[str], None], progress: Callable[[int, int], None]
) -> None:
    def do(job: Job) -> None:
        answer = caller.outcome(job.call)

        def unreadable(verdict: Outcome) -> str | None:
            score = verdict_in(verdict.text, without_thinking(answer.response))
            return f"No score can be read in {verdict.text!r:.200}" if score is None else None

        if call := plan.verdict_call(job, answer):
            caller.outcome(call, unreadable)

    known = caller.store.outcomes
    stored = ((job, known.get(call.key, UNSENT)) for job, call in plan.calls(known))
    waiting = [(job, outcome.error is not None) for job, outcome in stored if outcome.status == "open"]
    # Those that failed before come last, so that they cannot hold up the rest.
    jobs = [job for job, _ in sorted(waiting, key=lambda pair: pair[1])]
    try:
        work_through(jobs, do, workers, caller.stop, progress, say)
        caller.finish()
    except GarError as error:
        caller.forgive()
        raise GarError(f"{error} {RESUME}" if caller.spending.sums else str(error)) from None
    finally:
        if caller.spending.sums:
            say(f"This run used:\n{caller.spending}")
