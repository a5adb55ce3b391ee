"""Time `pinbump check` on a project, with its environments ready: python benchmarks/checks.py FOLDER

The yardstick is parsing the project's Python files and importing torch in both cells. A first check may
cost 1.5 times that, a second on the same files a third of the first, and no process may need 1 GB.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from pinbump.environment.built import python_of
from pinbump.environment.places import cell_folder
from pinbump.matrix.load import load_matrix
from pinbump.pins.files import project_files
from pinbump.util import storage
from pinbump.util.bytecode import bytecode_folder

PARSE = """
import ast, sys
for file in sys.stdin.read().splitlines():
    try:
        ast.parse(open(file, "rb").read())
    except (SyntaxError, OSError):
        pass
"""


class Cost(NamedTuple):
    wall: float
    cpu: float


def measure(command: list[str], folder: Path, given: str = "") -> Cost:
    env = os.environ | {"PYTHONPYCACHEPREFIX": str(bytecode_folder())}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    started, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command, cwd=folder, env=env, input=given, capture_output=True, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode not in (0, 1):
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}{done.stdout}")
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Cost(time.perf_counter() - started, cpu)


def compare(folder: Path, matrix: Path, out: str, runs: int) -> dict[str, Cost]:
    """The fastest of several runs of each."""
    check = [sys.executable, "-m", "pinbump", "check", "--matrix", str(matrix), "--out", out]
    measure(check, folder)  # builds the environments and compiles torch's bytecode
    cells = [cell_folder(folder, cell) for cell in load_matrix(matrix).cells]
    files = [file for file in project_files(folder, ()) if file.endswith(".py")]
    print(f"{len(files):,} Python files")
    costs: dict[str, list[Cost]] = {"yardstick": [], "first check": [], "nothing changed": []}
    for _ in range(runs):
        parts = [measure([sys.executable, "-c", PARSE], folder, "\n".join(files))]
        parts += [measure([str(python_of(cell / "venv")), "-c", "import torch"], cell) for cell in cells]
        costs["yardstick"].append(Cost(sum(part.wall for part in parts), sum(part.cpu for part in parts)))
        storage.remove(storage.cache_folder() / "scans" / storage.short_hash(folder.name))
        for cell in cells:
            storage.remove(cell / "compiled" / "checks")
        costs["first check"].append(measure(check, folder))
        costs["nothing changed"].append(measure(check, folder))
    return {name: min(each) for name, each in costs.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--baseline", default="2.11.0")
    parser.add_argument("--candidate", default="2.16.0")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    folder = args.folder.resolve()
    pins = [{"channel": "pypi", "torch": version} for version in (args.baseline, args.candidate)]
    settings = {"baseline": pins[0], "candidates": pins[1:], "suites": ["export"], "checkout": "shared"}
    with tempfile.TemporaryDirectory() as out, tempfile.NamedTemporaryFile("w", dir=folder) as matrix:
        json.dump(settings, matrix)
        matrix.flush()
        costs = compare(folder, Path(matrix.name), out, max(1, args.runs))

    for name, cost in costs.items():
        print(f"{name:16} {cost.wall:6.1f} s {cost.cpu:6.1f} CPU s")
    first = costs["first check"].wall / costs["yardstick"].wall
    second = costs["nothing changed"].wall / costs["first check"].wall
    gigabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6  # Linux counts kilobytes
    print(f"first / yardstick {first:.2f}, second / first {second:.2f}, largest process {gigabytes:.2f} GB")
    return 0 if first <= 1.5 and second <= 1 / 3 and gigabytes < 1 else 1


if __name__ == "__main__":
    sys.exit(main())
