"""`make reproduce`: run the notebooks on each study, in parallel, and write reports/."""

import os
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import indent
from typing import NamedTuple

import typer
from joblib import cpu_count

from gar._utils import GarError, split_list, suggest
from gar.studies import STUDIES, Study
from gar.studies.downloads import Unavailable
from workbench import agreement, headline, memo, reports
from workbench.notebooks import Outcome, execute, hush, parameters_of, save_outputs
from workbench.studies import load_study

PARAMETERS = {"study", "pool", "grid", "out"}
MAX_JOBS = 8  # unless more are asked for: each kernel holds a study in memory


class Target(NamedTuple):
    """A study, what tells a notebook to load it, and where its report goes."""

    study: Study
    parameters: dict[str, str | None]
    report: Path
    own: bool = False

    @property
    def is_default(self) -> bool:
        """The notebooks are saved with their outputs on this study."""
        return self.parameters["study"] == "demo"


class Job(NamedTuple):
    target: Target
    notebook: Path
    out: Path | None  # None for a notebook that takes no study, and writes no section


def main(
    study: str = "",
    notebooks: str = "",
    log: str = "",
    pool: str = "",
    grid: str = "",
    jobs: int = 0,
    check: bool = False,
    root: Path = Path(__file__).parents[1],
) -> None:
    """Run the notebooks and write reports/. See docs/reproducing.md."""
    try:
        every = sorted((root.resolve() / "notebooks").glob("[0-9][0-9]_*.ipynb"))
        chosen = choose(every, notebooks)
        with TemporaryDirectory() as scratch:
            os.environ[memo.FOLDER] = scratch
            own = log or pool or grid
            targets = [own_target(root, study, log, pool, grid)] if own else named_targets(root, study)
            done = run(plan(targets, chosen, Path(scratch)), jobs or min(cpu_count(), MAX_JOBS))
            kept = [path.stem for path in every if path not in chosen]
            results = [[(job, outcome) for job, outcome in done if job.target is t] for t in targets]
            passed = [compare(each) if check else save(each, kept) for each in results if each]
        if not check and not targets[0].own:
            headline.write(root, [target.study.name for target in targets])
    except GarError as error:
        sys.exit(f"Error: {error}")
    finally:
        os.environ.pop(memo.FOLDER, None)
    sys.exit(not all(passed))


def choose(every: list[Path], names: str) -> list[Path]:
    """The notebooks that `names` lists, by number or by name. All of them, if it is empty."""
    known = {name: p for p in every for name in (p.stem[:2], p.stem[:2].lstrip("0") or "0", p.stem, p.name)}
    for name in (words := split_list(names, spaces=True)):
        if name not in known:
            raise GarError(f"There is no notebook {name!r}. {suggest(name, [path.stem for path in every])}")
    return sorted({known[name] for name in words}) or every


def named_targets(root: Path, names: str) -> list[Target]:
    """A study that cannot be had is skipped, unless it was asked for by name."""
    targets, wanted = [], split_list(names.lower(), spaces=True)
    for name in dict.fromkeys(wanted or STUDIES):
        print(f"Loading {name}", flush=True)
        try:
            parameters = {"study": name, "pool": None, "grid": None}
            targets.append(Target(load_study(name), parameters, root / "reports" / name))
        except Unavailable as error:
            if wanted:
                raise
            print(f"Skipped {name}, and left its report as it is. {error}", flush=True)
    return targets


def own_target(root: Path, study: str, log: str, pool: str, grid: str) -> Target:
    if study or not (log and pool):
        raise GarError("For your own log, give both LOG=... and POOL=..., and no STUDY.")
    log, pool, grid = (path and str(Path(path).expanduser().resolve()) for path in (log, pool, grid))
    loaded = load_study(log, pool, grid or None)
    parameters = {"study": log, "pool": pool, "grid": grid or None}
    return Target(loaded, parameters, root / "reports" / "local" / (loaded.name.strip(".") or "log"), True)


def plan(targets: list[Target], notebooks: list[Path], scratch: Path) -> list[Job]:
    """The long jobs come first, so that none is left to run alone: later notebooks, and larger studies."""
    jobs: list[Job] = []
    for path in reversed(notebooks):
        declared = parameters_of(path)
        if "study" not in declared:
            jobs += [Job(target, path, None) for target in targets if target.is_default]
            continue
        if missing := PARAMETERS - declared:  # papermill would pass over it in silence
            raise GarError(f"The parameters cell of {path.name} lacks {', '.join(sorted(missing))}. Add it.")
        for target in sorted(targets, key=lambda target: -target.study.log.correct.size):
            jobs.append(Job(target, path, scratch / str(len(jobs))))
    if not jobs:
        raise GarError("Those notebooks take no study, so they run only with STUDY=demo.")
    return jobs


def run(jobs: list[Job], workers: int) -> list[tuple[Job, Outcome]]:
    print(f"Running {len(jobs)} notebooks, {min(workers, len(jobs))} at a time", flush=True)
    done, executor = [], ProcessPoolExecutor(min(workers, len(jobs)), get_context("spawn"), hush)
    try:
        futures = {}
        for job in jobs:
            parameters = job.target.parameters | {"out": str(job.out)} if job.out else {}
            futures[executor.submit(execute, job.notebook, parameters)] = job
        for count, future in enumerate(as_completed(futures), 1):
            job, outcome = futures[future], future.result()
            if outcome.notebook and job.out and not (job.out / f"{job.notebook.stem}.md").exists():
                why = f"It wrote no section. Call Report(data, {job.notebook.stem!r}, title, out)."
                outcome = outcome._replace(notebook=None, message=why)
            state = "done" if outcome.notebook else "FAILED"
            name = f"{job.target.study.name:<10} {job.notebook.stem:<18}"
            print(f"[{count:>2}/{len(jobs)}] {name} {state} in {outcome.seconds:.0f} s", flush=True)
            if outcome.message:
                print(indent(outcome.message, "    "), file=sys.stderr, flush=True)
            done.append((job, outcome))
    finally:
        executor.shutdown(cancel_futures=True)
    if workers > 1 and (killed := [job for job, outcome in done if outcome.killed]):
        print("Memory may have run out, so those whose kernel died are run again.", flush=True)
        for job in filter(lambda job: job.out, killed):
            shutil.rmtree(str(job.out), ignore_errors=True)
        return [(job, outcome) for job, outcome in done if not outcome.killed] + run(killed, 1)
    return done


def save(results: list[tuple[Job, Outcome]], kept: list[str]) -> bool:
    """Write one study's report, if every notebook ran. For the user's own log, write what there is."""
    target = results[0][0].target
    failed = ", ".join(sorted(job.notebook.stem for job, outcome in results if not outcome.notebook))
    fresh = {job.notebook.stem: job.out for job, outcome in results if outcome.notebook and job.out}
    if failed and not (target.own and fresh):
        print(f"{failed} failed on {target.study.name}, so its report is left as it was.", file=sys.stderr)
        return False
    if fresh:
        reports.publish(target.report, target.study, fresh, kept)
        without = f", without {failed}, which failed" if failed else ""
        print(f"Wrote {os.path.relpath(target.report / 'README.md')}{without}")
    for job, outcome in results if target.is_default else ():
        if not save_outputs(job.notebook, outcome.notebook):
            print(f"{job.notebook.name} was edited during the run, so it keeps its own outputs.")
    return not failed


def compare(results: list[tuple[Job, Outcome]]) -> bool:
    """Say where one study's fresh results depart from its saved report."""
    target, problems = results[0][0].target, []
    for job, outcome in results:
        if not outcome.notebook:
            problems.append(f"{job.notebook.stem} failed")
        elif job.out:
            problems += agreement.section_differences(target.report, job.notebook.stem, job.out)
    print(f"{target.study.name} {'differs from' if problems else 'agrees with'} its saved report.")
    for problem in problems:
        print(indent(problem, "    "))
    return not problems


if __name__ == "__main__":
    typer.run(main)
