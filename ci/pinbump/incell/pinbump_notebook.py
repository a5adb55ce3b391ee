"""Runs inside a cell, executes a notebook from top to bottom, and prints what each of its cells shows.

The kernel loads this file too, as an IPython extension, so that tracebacks name the notebook's own lines.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

from pinbump_start import CELLS, place_of

_STARTUP_LIMIT = 300  # a first start compiles IPython, perhaps on a busy machine


def main(path: Path, scratch: Path) -> int:
    # The user's kernels, profiles and start-up files must not take part.
    own = ("IPYTHONDIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR")
    error_file = scratch / "error"
    os.environ.update(dict.fromkeys(own, str(scratch)), JUPYTER_PATH=str(scratch))
    os.environ.update(PINBUMP_NOTEBOOK=str(path.absolute()), PINBUMP_NOTEBOOK_ERROR=str(error_file))
    kernel = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}", "--ext=pinbump_notebook"]
    (scratch / "kernels" / "pinbump").mkdir(parents=True)
    (scratch / "kernels" / "pinbump" / "kernel.json").write_text(
        json.dumps({"argv": [*kernel, "--log-level=ERROR"], "display_name": "pinbump", "language": "python"})
    )

    import nbformat
    from nbclient import NotebookClient
    from nbclient.exceptions import CellExecutionError, DeadKernelError

    client = NotebookClient(
        nbformat.reads(path.read_text("utf-8-sig"), as_version=4),
        kernel_name="pinbump",
        timeout=None,
        startup_timeout=_STARTUP_LIMIT,
        coalesce_streams=True,
        shutdown_kernel="graceful",
    )
    with client.setup_kernel(cwd=str(path.absolute().parent)):
        process = client.km.provisioner.process
        for index, cell in enumerate(client.nb.cells):
            if cell.cell_type != "code":
                continue
            print(f"[cell {index + 1}]", flush=True)
            cell.outputs = []  # those that were saved with it
            try:
                client.execute_cell(cell, index)
            except CellExecutionError as error:
                said = error_file.read_text("utf-8") if error_file.exists() else ""
                print(f"{_shown(cell)}[cell {index + 1} failed]\n{said or f'{error.ename}: {error.evalue}'}")
                return 1
            except DeadKernelError:
                status = int(process.wait())
                print(f"{_shown(cell)}[cell {index + 1} failed]\nthe kernel died with exit status {status}")
                return 128 - status if status < 0 else 1
            print(_shown(cell), end="", flush=True)
            error_file.unlink(missing_ok=True)  # a cell may be tagged as one that raises
    return 0


def _shown(cell: Any) -> str:
    texts = [each.get("text") or each.get("data", {}).get("text/plain", "") for each in cell.outputs]
    return "".join(text if text.endswith("\n") else f"{text}\n" for text in texts if text)


def rows_of_cells(text: str) -> dict[str, list[int]]:
    """By the source of each cell, the row of the notebook's file that holds each of its lines."""
    found: dict[str, list[int]] = {}
    decoder = json.JSONDecoder()
    for key in re.finditer(r'(?<!\\)"(?:source|input)"\s*:\s*', text):
        with contextlib.suppress(ValueError, TypeError):
            value, end = decoder.raw_decode(text, key.end())
            source = "".join(value)
            row = text.count("\n", 0, key.end()) + 1
            has_a_row_each = "\n" in text[key.end() : end]
            lines = range(1, len(source.splitlines()) + 1)
            found.setdefault(source, [row + line * has_a_row_each for line in lines])
    return found


def load_ipython_extension(shell: Any) -> None:
    notebook, error_file = os.environ["PINBUMP_NOTEBOOK"], Path(os.environ["PINBUMP_NOTEBOOK_ERROR"])
    rows = rows_of_cells(Path(notebook).read_text("utf-8-sig"))
    cache = shell.compile.cache

    def cache_with_rows(code: str, number: int = 0, raw_code: str | None = None) -> str:
        name = str(cache(code, number, raw_code))
        if raw_code in rows:
            # IPython drops a cell's leading blank lines.
            blank = raw_code[: len(raw_code) - len(raw_code.lstrip())].count("\n")
            CELLS[name] = notebook, rows[raw_code][blank:]
        return name

    def write_error(result: Any) -> None:
        if error := result and (result.error_before_exec or result.error_in_exec):
            below_ipython = error.__traceback__.tb_next if result.error_in_exec else None
            text = "".join(traceback.format_exception(type(error), error, below_ipython))
            error_file.write_text(re.sub(r'File "(.+)", line (\d+)', _in_notebook, text), "utf-8", "replace")

    shell.compile.cache = cache_with_rows
    shell.events.register("post_run_cell", write_error)


def _in_notebook(frame: re.Match[str]) -> str:
    file, line = place_of(frame[1], int(frame[2]))
    return f'File "{file}", line {line}'


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(Path(sys.argv[1]), Path(folder)))
