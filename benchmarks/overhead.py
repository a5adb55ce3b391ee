"""What pinbump adds to each test, to a ready cell and for unused data, and how even its shards are.

Run: python benchmarks/overhead.py [tests|shards|data|ready]

`ready` uses the torch of PyPI. The others use stand-in wheels from a loopback index, so their figures
are pinbump's own and not torch's.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.index import Index
from support.project import BASELINE, CANDIDATE, Project

FILES, TESTS_PER_FILE = 200, 100
RUNS = 3
DATA_FILES = 100_000
SHARDS, UNEVEN_TESTS, UNEVEN_SECONDS = 8, 400, 40


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float  # of the largest process

    def __str__(self) -> str:
        return f"{self.wall:6.2f} s, {self.cpu:6.2f} CPU s, {self.megabytes:4.0f} MB"


def measure(project: Project, *command: str | Path, expected: int = 0) -> Cost:
    started = time.monotonic()
    output = project.root.with_name("output.txt")
    with output.open("wb") as file:
        child = subprocess.Popen(command, cwd=project.root, stdout=file, stderr=file)
    _, status, usage = os.wait4(child.pid, 0)
    assert os.waitstatus_to_exitcode(status) == expected, (command, output.read_text("utf-8")[-3000:])
    return Cost(time.monotonic() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def pinbump(project: Project, *arguments: str, expected: int = 0) -> Cost:
    return measure(project, sys.executable, "-m", "pinbump", *arguments, expected=expected)


def empty_tests(project: Project) -> None:
    tests = "".join(f"def test_{number}(): pass\n" for number in range(TESTS_PER_FILE))
    project.write({f"tests/test_{number}.py": tests for number in range(FILES)})
    pinbump(project, "run", "--out", "../out")  # builds both environments, and compiles the tests
    python = next(Path(os.environ["PINBUMP_CACHE_DIR"]).glob(f"envs/*/{CANDIDATE}/venv/bin/python"))
    bare = (python, "-m", "pytest", "tests", "-o", f"cache_dir={project.root.with_name('pytest')}")
    measure(project, *bare)
    contenders = {
        "bare pytest": lambda: measure(project, *bare),
        "pinbump cell": lambda: pinbump(project, "cell", CANDIDATE, "--out", "../cell"),
        # Two processes slow each other down, so a run is set against two.
        "two bare pytests": lambda: measure(project, "sh", "-c", '"$@" & "$@" && wait $!', "sh", *bare),
        "pinbump run": lambda: pinbump(project, "run", "--fresh", "--out", "../out"),
    }
    rows: dict[str, list[Cost]] = {name: [] for name in contenders}
    for _ in range(RUNS):
        for name, contender in contenders.items():
            rows[name].append(contender())
    print(f"{FILES * TESTS_PER_FILE:,} empty tests, the best of {RUNS} runs")
    for name, costs in rows.items():
        print(f"  {name:<18} {best(costs)}")
    one, cell, two, run = (min(cost.cpu for cost in costs) for costs in rows.values())
    print(f"  CPU beyond bare pytest: {cell / one - 1:.0%} in a cell, {run / two - 1:.0%} in a run")


def uneven_shards(project: Project) -> None:
    chance = random.Random(0)
    weights = [chance.lognormvariate(0, 1.5) for _ in range(UNEVEN_TESTS)]
    seconds = {f"test_{n}": weight * UNEVEN_SECONDS / sum(weights) for n, weight in enumerate(weights)}
    tests = "".join(f"def {name}(): time.sleep({pause})\n" for name, pause in seconds.items())
    project.write({"tests/test_uneven.py": f"import time\n{tests}"})
    pinbump(project, "run", "--out", "../whole")
    print(f"{SHARDS} shards of {UNEVEN_TESTS} uneven tests: the longest, beyond a perfect split")
    for name, options in (("by hash", []), ("by durations", ["--history", "../whole"])):
        loads = []
        for index in range(1, SHARDS + 1):
            out = f"../{name}/{index}"
            pinbump(project, "run", "--shard", f"{index}/{SHARDS}", "--out", out, *options)
            result = json.loads((project.root / out / "cells" / BASELINE / "result.json").read_bytes())
            loads.append(
                sum(seconds[test["name"]] for job in result["jobs"] for test in job.get("tests", ()))
            )
        pinbump(project, "report", f"../{name}", "--out", "../joined")
        print(f"  {name:<14} {max(loads) * SHARDS / UNEVEN_SECONDS - 1:.1%}")


def best(costs: list[Cost]) -> Cost:
    return Cost(*map(min, zip(*costs, strict=True)))


def unused_data(project: Project) -> None:
    project.write({"tests/test_a.py": "import torch\ndef test_a(): assert '2.11' in torch.__version__\n"})
    project.commit()
    project.write({".git/info/exclude": "data/"})
    kept, data = project.root.with_name("data"), project.root / "data"
    for number in range(DATA_FILES):
        (folder := kept / str(number // 1000)).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.jpg").write_bytes(b"x")
    without, with_data = [], []
    for _ in range(RUNS):
        without.append(pinbump(project, "run", "--fresh", "--out", "../out", expected=1))
        kept.rename(data)
        with_data.append(pinbump(project, "run", "--fresh", "--out", "../out", expected=1))
        data.rename(kept)
    before, after = best(without), best(with_data)
    print(f"A run with one regression, the best of {RUNS}\n  alone     {before}\n  with data {after}")
    print(f"  {DATA_FILES:,} unused files add {after.wall / before.wall - 1:.0%}")


def ready_cell(project: Project) -> None:
    del os.environ["UV_CACHE_DIR"]
    suites = {"start": {"command": ["python", "-c", "import torch"]}}
    pins = [{"channel": "pypi", "torch": version} for version in ("2.11.0", "2.16.0")]
    project.matrix(baseline=pins[0], candidates=pins[1:], suites=suites, indexes={})
    cell = BASELINE.replace("release", "pypi")
    costs = [pinbump(project, "shell", cell, "--", "python", "-c", "import torch") for _ in range(RUNS + 1)]
    print(f"Importing torch in a ready cell, the best of {RUNS}\n  {best(costs[1:])}")


def main() -> None:
    benchmarks = {"tests": empty_tests, "shards": uneven_shards, "data": unused_data, "ready": ready_cell}
    for name in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as folder, Index() as index:
            os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
            os.environ["PINBUMP_CACHE_DIR"] = f"{folder}/cache"
            os.environ["UV_CACHE_DIR"] = f"{folder}/uv"
            project = Project(Path(folder, "project"), index)
            project.write({"pytest.ini": "[pytest]"})
            project.serve_releases()
            project.matrix(suites={"unit": {"pytest": "tests"}}, checks=[])
            benchmarks[name](project)


if __name__ == "__main__":
    main()
