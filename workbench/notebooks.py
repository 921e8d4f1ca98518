"""Running one notebook with papermill, and saving it with its outputs and nothing of the machine."""

import logging
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import nbformat
import papermill
from traitlets.config import Config

from gar._utils import write_atomically

METADATA = {
    "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
    "language_info": {"name": "python"},
}
WIDGET = "application/vnd.jupyter.widget-view+json"  # it holds a random id
FOREVER_S = 10**6


class Outcome(NamedTuple):
    notebook: Any  # as executed, or None if it failed
    message: str  # why it failed, or else any warnings
    seconds: float
    killed: bool = False  # as a kernel is when the machine runs out of memory


def parameters_of(path: Path) -> set[str]:
    logging.getLogger("papermill").setLevel(logging.ERROR)
    return set(papermill.inspect_notebook(str(path)))


def hush() -> None:
    """For a worker process. Kernels complain as they are shut down; what a cell says is in its outputs."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def execute(path: Path, parameters: dict[str, str | None]) -> Outcome:
    """Run in a fresh kernel, in the notebook's folder.

    Every time limit is lifted, so that a loaded machine is only slower. A kernel that dies is still noticed.
    """
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    start = time.monotonic()
    with TemporaryDirectory() as private:
        os.environ["IPYTHONDIR"] = private  # no start-up file of the user's may change a result
        # Sockets in a private folder: kernels that start together can draw the same TCP port.
        config = Config({"KernelManager": {"transport": "ipc", "ip": f"{private}/kernel"}})
        try:
            notebook = papermill.execute_notebook(
                path, None, parameters, kernel_name="python3", progress_bar=False, cwd=path.parent,
                start_timeout=FOREVER_S, iopub_timeout=FOREVER_S, config=config,
            )  # fmt: skip
        except papermill.PapermillExecutionError as error:
            return Outcome(None, f"{error.source}\n\n{error.ename}: {error.evalue}", time.monotonic() - start)
        except RuntimeError as error:  # the kernel died
            return Outcome(None, str(error), time.monotonic() - start, killed=True)
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    warnings = "".join(output.text for output in outputs if output.get("name") == "stderr")
    return Outcome(notebook, "\n".join(dict.fromkeys(warnings.splitlines())), time.monotonic() - start)


def save_outputs(path: Path, executed: Any) -> bool:
    """Give the notebook at `path` the outputs of a run of it, unless it has been edited since."""
    notebook = nbformat.read(path, as_version=4)
    ran = [cell for cell in executed.cells if "injected-parameters" not in cell.metadata.get("tags", ())]
    ran = [cell for cell in ran if cell.cell_type == "code"]
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    if [cell.source for cell in code] != [cell.source for cell in ran]:
        return False
    notebook.metadata = nbformat.from_dict(METADATA)
    for cell in notebook.cells:
        cell.metadata = {"tags": cell.metadata["tags"]} if cell.metadata.get("tags") else {}
    for count, (cell, source) in enumerate(zip(code, ran, strict=True), 1):
        cell.execution_count, cell.outputs = count, []
        for output in source.outputs:
            output.get("data", {}).pop(WIDGET, None)
            if "execution_count" in output:
                output.execution_count = count
            if output.get("name") == "stdout" and cell.outputs and cell.outputs[-1].get("name") == "stdout":
                cell.outputs[-1].text += output.text  # where a stream is cut depends on timing
            elif output.get("name") != "stderr":
                cell.outputs.append(output)
    write_atomically(path, nbformat.writes(notebook) + "\n")
    return True
