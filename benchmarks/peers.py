"""Time to a verdict: pinbump, tox-uv and nox with pip, on the same wheels and tests. Run: nox -s bench

Every contender has its downloads warm, may write bytecode and compiles none ahead, gets one thread per
process, an empty Inductor cache and no third-party pytest plugins, and runs both torch versions at once.
"""

import argparse
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pinbump.environment.caches import Item
from pinbump.jobs.invocation import BUILTIN

TORCH = {"old": "2.11.0", "new": "2.12.0"}
INSTALL = ["executorch==1.2.0", "torchao==0.17.0", "tosa-tools==2026.2.1"]
RUNNER = ["pytest", "pytest-xdist", "numpy", "setuptools"]
# A bump that passes. These break on 2.12, and only pinbump would go on to confirm them.
PASSING = "not (test_int and (into_bmm or attention)) and not stft and not cond_on_item"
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


Command = tuple[Sequence[str], dict[str, str]]  # and its own variables


def module(*arguments: str) -> list[Command]:
    return [([sys.executable, "-m", *arguments], {})]


class Bench:
    def __init__(self, folder: Path, suites: Sequence[str]) -> None:
        self.folder = folder
        self.stages: Counter[str] = Counter()
        self.options = ["-q", "-p", "no:cacheprovider", "-c", f"{BUILTIN}/pytest.ini", "-k", PASSING]
        self.suites = [f"{BUILTIN}/{suite}" for suite in suites]
        self.pytest = [*self.options, *self.suites]
        self.env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        self.env |= {
            "OMP_NUM_THREADS": "1",
            "PINBUMP_EXECUTORCH": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PINBUMP_CACHE_DIR": f"{folder}/cache",
        }
        pins = [{"channel": "pypi", "torch": version} for version in TORCH.values()]
        matrix = {"baseline": pins[0], "candidates": pins[1], "install": INSTALL, "suites": list(suites)}
        matrix["checks"] = []  # the abi check would not let this bump pass
        deps = [*INSTALL, *RUNNER]
        (folder / "project").mkdir()
        (folder / "project/matrix.yaml").write_text(json.dumps(matrix))
        (folder / "tox.ini").write_text(
            TOX.format(**TORCH, deps="\n    ".join(deps), arguments=shlex.join(self.pytest))
        )
        (folder / "noxfile.py").write_text(
            NOX.format(versions=list(TORCH.values()), deps=deps, arguments=self.pytest)
        )

    def timed(self, *queues: Sequence[Command]) -> float:
        """Seconds until every queue of commands has ended. The queues run side by side."""

        def work(queue: Sequence[Command]) -> None:
            for command, variables in queue:
                done = subprocess.run(
                    command, cwd=self.folder, env=self.env | variables, capture_output=True, text=True
                )
                if done.returncode:
                    sys.exit(
                        f"{command} ended with {done.returncode}:\n{(done.stdout + done.stderr)[-3000:]}"
                    )

        started = time.perf_counter()
        with ThreadPoolExecutor() as pool:
            list(pool.map(work, queues))
        return time.perf_counter() - started

    def forget(self, *patterns: str) -> None:
        for path in [path for pattern in patterns for path in self.folder.glob(pattern) if path.is_dir()]:
            shutil.rmtree(path)

    def pinbump(self, *options: str, forget: str = "nothing") -> float:
        self.forget(f"cache/envs/*/{forget}py3?[0-9]")
        seconds = self.timed(
            module("pinbump", "run", "--matrix=project/matrix.yaml", "--out=out", "-k", PASSING, *options)
        )
        if forget == "*":
            for row in json.loads((self.folder / "out/triage.json").read_bytes())["grid"]:
                self.stages.update(row["seconds"])
        return seconds

    def tox(self, forget: str) -> float:
        self.forget(f".tox/{forget}")
        return self.timed(module("tox", "run-parallel", "--parallel-live"))

    def nox(self) -> float:
        seconds = self.timed(*(module("nox", "-s", f"tests(torch='{each}')") for each in TORCH.values()))
        self.forget(".nox")
        return seconds

    def floor(self, *, apart: bool = False) -> float:
        """`apart` gives each suite a process of its own, as pinbump does."""
        groups = [[suite] for suite in self.suites] if apart else [self.suites]
        with tempfile.TemporaryDirectory() as cache:

            def queue(env: Path) -> list[Command]:
                variables = {"TMPDIR": str(env), "TORCHINDUCTOR_CACHE_DIR": f"{cache}/{env.name}"}
                pytest = [f"{env}/bin/python", "-m", "pytest", *self.options]
                return [([*pytest, *group], variables) for group in groups]

            return self.timed(*(queue(self.folder / ".tox" / name) for name in TORCH))

    def download(self, *, for_pip: bool) -> None:
        self.pinbump("-k", "test_import")
        self.timed(module("tox", "run", "--notest"))
        for version in TORCH.values() if for_pip else ():
            self.timed(module("pip", "wheel", "-w", "wheels", f"torch=={version}", *INSTALL, *RUNNER))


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
            "ready environments": {
                "pinbump": lambda: bench.pinbump("--fresh"),
                "bare pytest": bench.floor,
                "bare pytest, a process per suite": lambda: bench.floor(apart=True),
            },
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
        candidate = next(bench.folder.glob("cache/envs/*/pypi-*/venv")).parent
        shutil.rmtree(candidate / "compiled")
        os.environ["PINBUMP_CACHE_DIR"] = bench.env["PINBUMP_CACHE_DIR"]  # where its bytecode is
        size = Item("environment", candidate).size()
        print(f"disk for a further cell, compiled C++ aside: {size / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
