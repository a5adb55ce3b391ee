"""Time to a verdict: pinbump, tox-uv and nox with pip, on the same wheels and tests. Run: nox -s bench

Every contender has its downloads warm, may write bytecode and compiles none ahead, gets one thread per
process and an empty Inductor cache, and runs both torch versions at once.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from pinbump.environment.caches import Item
from pinbump.jobs.pytest_job import BUILTIN

TORCH = {"old": "2.11.0", "new": "2.12.0"}
INSTALL = ["executorch==1.2.0", "torchao==0.17.0", "tosa-tools==2026.2.1"]
RUNNER = ["pytest", "pytest-xdist", "numpy", "setuptools"]
TOX = """
[tox]
env_list = old, new
no_package = true
[testenv]
deps =
    old: torch=={old}
    new: torch=={new}
    {deps}
pass_env = *
set_env =
    TMPDIR = {{env_dir}}
    TORCHINDUCTOR_CACHE_DIR = {{env_tmp_dir}}
commands = python -m pytest {arguments}
"""
NOX = """
import nox

@nox.session(venv_backend="virtualenv")
@nox.parametrize("torch", {versions})
def tests(session, torch):
    session.install("--no-compile", "--no-index", "--find-links", "wheels", f"torch=={{torch}}", *{deps})
    folder = session.virtualenv.location
    variables = {{"TMPDIR": folder, "TORCHINDUCTOR_CACHE_DIR": folder + "/inductor"}}
    session.run("python", "-m", "pytest", *{arguments}, env=variables)
"""


class Bench:
    def __init__(self, folder: Path, suites: Sequence[str]) -> None:
        self.folder = folder
        self.stages: Counter[str] = Counter()
        self.pytest = ["-q", "-p", "no:cacheprovider", "-c", f"{BUILTIN}/pytest.ini"]
        self.pytest += [f"{BUILTIN}/{suite}" for suite in suites]
        self.env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        self.env |= {
            "OMP_NUM_THREADS": "1",
            "PINBUMP_EXECUTORCH": "1",
            "PINBUMP_CACHE_DIR": f"{folder}/cache",
        }
        pins = [{"channel": "pypi", "torch": version} for version in TORCH.values()]
        matrix = {"baseline": pins[0], "candidates": pins[1], "install": INSTALL, "suites": list(suites)}
        deps = [*INSTALL, *RUNNER]
        (folder / "project").mkdir()
        (folder / "project/matrix.yaml").write_text(json.dumps(matrix))
        (folder / "tox.ini").write_text(
            TOX.format(**TORCH, deps="\n    ".join(deps), arguments=" ".join(self.pytest))
        )
        (folder / "noxfile.py").write_text(
            NOX.format(versions=list(TORCH.values()), deps=deps, arguments=self.pytest)
        )

    def timed(self, *commands: Sequence[object], **variables: str) -> float:
        """Seconds until all of these end. A failing test is an answer; any other failure is not."""
        started = time.perf_counter()
        with tempfile.TemporaryFile("w+") as log:
            options = {"cwd": self.folder, "env": self.env | variables, "stdout": log, "stderr": log}
            children = [subprocess.Popen(list(map(str, command)), **options) for command in commands]
            statuses = [child.wait() for child in children]
            log.seek(0)
            if max(statuses) > 1 or min(statuses) < 0 or (max(statuses) and " passed" not in log.read()):
                log.seek(0)
                sys.exit(f"{commands} ended with {statuses}:\n{log.read()[-3000:]}")
        return time.perf_counter() - started

    def forget(self, *patterns: str) -> None:
        for path in [path for pattern in patterns for path in self.folder.glob(pattern) if path.is_dir()]:
            shutil.rmtree(path)

    def pinbump(self, *options: str, forget: str = "nothing") -> float:
        self.forget(f"cache/envs/*/{forget}py3?[0-9]")
        seconds = self.timed(
            [sys.executable, "-m", "pinbump", "run", "--matrix=project/matrix.yaml", "--out=out", *options]
        )
        if forget == "*":
            for row in json.loads((self.folder / "out/triage.json").read_bytes())["grid"]:
                self.stages.update(row["seconds"])
        return seconds

    def tox(self, forget: str) -> float:
        self.forget(f".tox/{forget}")
        return self.timed([sys.executable, "-m", "tox", "run-parallel", "--parallel-live"])

    def nox(self) -> float:
        seconds = self.timed(
            *([sys.executable, "-m", "nox", "-s", f"tests(torch='{v}')"] for v in TORCH.values())
        )
        self.forget(".nox")
        return seconds

    def floor(self) -> float:
        with tempfile.TemporaryDirectory() as cache:
            pythons = (self.folder / ".tox" / name / "bin/python" for name in TORCH)
            return self.timed(
                *([python, "-m", "pytest", *self.pytest] for python in pythons), TORCHINDUCTOR_CACHE_DIR=cache
            )

    def download(self, *, for_pip: bool) -> None:
        self.pinbump()
        self.timed([sys.executable, "-m", "tox", "run", "--notest"])
        for version in TORCH.values() if for_pip else ():
            self.timed(
                [sys.executable, "-m", "pip", "wheel", "-w", "wheels", f"torch=={version}", *INSTALL, *RUNNER]
            )


def spread(values: Sequence[float], unit: str) -> str:
    return f"{statistics.median(values):.2f}{unit} ({min(values):.2f} to {max(values):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--suites", nargs="+", default=["export", "aoti", "tosa"])
    parser.add_argument("--no-pip", action="store_true", help="leave out nox with pip, which needs 15 GB")
    args = parser.parse_args()
    # Beside uv's cache, so that uv can link files for every contender.
    with tempfile.TemporaryDirectory(dir=Path.home(), prefix="pinbump-bench-") as name:
        bench = Bench(Path(name), args.suites)
        bench.download(for_pip=not args.no_pip)
        cases: dict[str, dict[str, Callable[[], float]]] = {
            "first run": {"pinbump": lambda: bench.pinbump(forget="*"), "tox-uv": lambda: bench.tox("*")},
            "a new candidate": {
                "pinbump": lambda: bench.pinbump(forget="pypi-*"),
                "tox-uv": lambda: bench.tox("new"),
            },
            "ready environments": {"pinbump": lambda: bench.pinbump("--fresh"), "bare pytest": bench.floor},
        }
        cases["first run"] |= {} if args.no_pip else {"nox with pip": bench.nox}
        seconds: dict[str, dict[str, list[float]]] = {
            case: {who: [] for who in cases[case]} for case in cases
        }
        for number in range(args.rounds):
            for case, contenders in cases.items():
                for who in list(contenders)[:: -1 if number % 2 else 1]:
                    seconds[case][who].append(contenders[who]())
                    print(
                        f"round {number + 1}, {case}, {who}: {seconds[case][who][-1]:.1f} s", file=sys.stderr
                    )
        for case, times in seconds.items():
            print(f"{case}: pinbump {spread(own := times.pop('pinbump'), ' s')}")
            for who, theirs in times.items():
                ratios = [their / our for their, our in zip(theirs, own, strict=True)]
                print(f"  {who} {spread(theirs, ' s')}, which is {spread(ratios, '')} times pinbump's")
        stages = (f"{stage} {total / args.rounds:.1f} s" for stage, total in bench.stages.items())
        print(f"pinbump's first run by stage, summed over both cells: {', '.join(stages)}")
        sizes = [
            Item("environment", path.parent).size() / 1e6 for path in bench.folder.glob("cache/envs/*/*/venv")
        ]
        print(f"disk for a cell on wheels already held, bytecode included: {max(sizes):.0f} MB")


if __name__ == "__main__":
    main()
