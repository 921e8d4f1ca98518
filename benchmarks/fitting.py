"""The commands as a user runs them, beside the first release: wall time and peak memory, at three sizes."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import gar
from benchmarks._logs import wordy_log
from gar.data.catalogue.measurements import V2

ROOT, FIRST_RELEASE = Path(__file__).parents[1], "bc2ad65"
ROUNDS = {1000: 5, 10_000: 3, 100_000: 1}


def measured(*arguments: object, tree: Path = ROOT) -> tuple[float, float]:
    """Seconds and megabytes of one Python process, which imports the `gar` in this `tree`."""
    start = time.perf_counter()
    quiet = subprocess.DEVNULL
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=quiet, stderr=quiet, cwd=tree)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {arguments}")
    return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def write_files(folder: str, queries: int) -> None:
    pool = gar.ModelPool(gar.ModelMetadata.measured(name, ["DE"], batch=256) for name in V2)
    log = wordy_log(pool, queries, seed=2)
    asked = pd.DataFrame({name: getattr(log.queries, name) for name in ("query_id", "dataset", "prompt")})
    asked.to_csv(Path(folder, "queries.csv"), index=False)
    rows = asked.loc[asked.index.repeat(len(pool))].assign(model=np.tile(pool.names, queries))
    outcomes = {name: getattr(log, name).ravel() for name in ("correct", "output_tokens", "latency_ms")}
    rows.assign(**outcomes).round(1).to_csv(Path(folder, "log.csv"), index=False)
    tables = (f'[[model]]\nname = "{name}"\nregions = ["DE"]\n' for name in pool.names)
    Path(folder, "pool.toml").write_text("".join(tables))


def main() -> None:
    starts = {"gar --help": ("-m", "gar", "--help"), "import sklearn": ("-c", "import sklearn")}
    seconds = {name: np.median([measured(*words)[0] for _ in range(5)]) for name, words in starts.items()}
    print(f"gar --help: {seconds['gar --help']:.2f} s, {np.divide(*seconds.values()):.2f} of import sklearn")

    print("Ten models and prompts of 600 characters, as CSV. Medians; the two releases take turns.")
    print(f"{'':18}{'Queries':>8}{FIRST_RELEASE:>19}{'Now':>19}  Times as fast  Share of the memory")
    with TemporaryDirectory() as old:
        archive = subprocess.run(["git", "archive", FIRST_RELEASE, "gar"], cwd=ROOT, capture_output=True)
        if archive.returncode:
            sys.exit(f"This needs a clone that has commit {FIRST_RELEASE}.")
        subprocess.run(["tar", "-x", "-C", old], input=archive.stdout, check=True)
        for tree in (old, ROOT / "gar"):
            measured("-m", "compileall", tree)
        for queries, rounds in ROUNDS.items():
            side_by_side(queries, rounds, Path(old))


def side_by_side(queries: int, rounds: int, old: Path) -> None:
    with TemporaryDirectory() as folder:
        # In a process of its own, since a child's peak memory starts at its parent's.
        measured("-c", f"from benchmarks.fitting import write_files; write_files({folder!r}, {queries})")
        log, pool, asked = (Path(folder, name) for name in ("log.csv", "pool.toml", "queries.csv"))

        def commands(tree: Path) -> dict[str, tuple[object, ...]]:
            router, report = Path(folder, f"{tree.name}.gar"), Path(folder, "report")
            return {
                "gar fit": ("fit", log, "--pool", pool, "-o", router),
                "gar compare --out": ("compare", log, "--pool", pool, "--out", report),
                "gar route --file": ("route", router, "--file", asked),
                "gar route PROMPT": ("route", router, "What is 17 * 23?"),
            }

        for name in commands(old):
            runs = [
                [measured("-m", "gar", *commands(tree)[name], tree=tree) for tree in (old, ROOT)]
                for _ in range(rounds)
            ]
            (s1, mb1), (s2, mb2) = np.median(runs, axis=0)
            figures = f"{s1:8.1f} s {mb1:5,.0f} MB{s2:8.1f} s {mb2:5,.0f} MB"
            print(f"{name:18}{queries:8,}{figures}{s1 / s2:15.2f}{mb2 / mb1:21.2f}", flush=True)
