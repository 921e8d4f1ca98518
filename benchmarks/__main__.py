"""Runs the benchmarks that are named, or all of them, on one BLAS thread."""

import pkgutil
import platform
import subprocess
import sys
from os import cpu_count, environ

import benchmarks

known = [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if module.name[0] != "_"]
if unknown := set(sys.argv[1:]) - set(known):
    sys.exit(f"There is no benchmark {min(unknown)!r}. Known: {', '.join(known)}.")
print(f"Python {platform.python_version()}, {platform.machine()}, {cpu_count()} cores", flush=True)
threads = environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
failed = 0
for name in sys.argv[1:] or known:
    print(f"\n== {name}", flush=True)
    code = f"from benchmarks.{name} import main; main()"
    failed |= subprocess.run([sys.executable, "-c", code], env=threads).returncode != 0
sys.exit(failed)
