"""Time to a verdict: pinbump, tox-uv and bare pytest, on the same wheels and tests. Run: nox -s bench

Every contender has its downloads warm, may write bytecode and compiles none ahead, gets one thread per
process, an empty Inductor cache and the same workers, and runs both torch versions at once. pinbump
has `compare: false` except where it says that it compares values.
"""

import argparse
import io
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import requests
from pypi_simple import PyPISimple

from pinbump.jobs.invocation import BUILTIN

TORCH = {"old": "2.11.0", "new": "2.12.0"}
RUNNER = ["pytest", "pytest-xdist", "numpy", "setuptools"]
# A bump that passes. These break on 2.12, and only pinbump would go on to confirm them.
PASSING = "not (test_int and (into_bmm or attention)) and not stft and not cond_on_item"
PUBLIC_PROJECT = "e3nn-0.6.0"
PUBLIC_TESTS = ["tests/nn", "--ignore=tests/nn/so3act_test.py"]  # 2.12 breaks that file
REGRESSION = "import torch\n\ndef test_regression():\n    assert torch.__version__ < '2.12'\n"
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
change_dir = project
set_env =
    TMPDIR = {{env_dir}}
    TORCHINDUCTOR_CACHE_DIR = {{env_tmp_dir}}
commands = python -m pytest {arguments}
"""

Command = tuple[Sequence[str], dict[str, str]]  # and its own variables
Contenders = dict[str, Callable[[], float]]


@dataclass(frozen=True)
class Work:
    install: list[str]
    suites: object  # as matrix.yaml has them
    pytest: list[str]  # the peers' arguments for the same tests
    options: list[str] = field(default_factory=list)  # pinbump's
    variables: dict[str, str] = field(default_factory=dict)


def builtin_work(suites: Sequence[str]) -> Work:
    paths = [f"{BUILTIN}/{suite}" for suite in suites]
    return Work(
        ["executorch==1.2.0", "torchao==0.17.0", "tosa-tools==2026.2.1"],
        list(suites),
        ["-c", f"{BUILTIN}/pytest.ini", "-k", PASSING, *paths],
        ["-k", PASSING],
        {"PINBUMP_EXECUTORCH": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
    )


def public_work(project: Path) -> Work:
    """The project's source release holds its tests."""
    with PyPISimple() as index:
        files = index.get_project_page(PUBLIC_PROJECT.partition("-")[0]).packages
    url = next(file.url for file in files if file.filename == f"{PUBLIC_PROJECT}.tar.gz")
    with tarfile.open(fileobj=io.BytesIO(requests.get(url, timeout=60).content)) as archive:
        archive.extractall(project.parent, filter="data")
    (project.parent / PUBLIC_PROJECT).rename(project)
    suites = {"unit": {"pytest": PUBLIC_TESTS, "workers": "auto"}}
    return Work(["scipy", "sympy", "opt_einsum_fx"], suites, ["-n", "logical", *PUBLIC_TESTS])


class Bench:
    def __init__(self, folder: Path, work: Work) -> None:
        self.folder, self.work = folder, work
        self.pytest = ["-q", "-p", "no:cacheprovider", *work.pytest]
        self.env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        self.env |= {"OMP_NUM_THREADS": "1", "PINBUMP_CACHE_DIR": f"{folder}/cache", **work.variables}
        pins = [{"channel": "pypi", "torch": version} for version in TORCH.values()]
        self.matrix = {"baseline": pins[0], "candidates": pins[1], "install": work.install, "checks": []}
        self.matrix |= {"compare": False, "profiles": {"values": {"compare": True}}}
        (folder / "project").mkdir(exist_ok=True)
        self.write_matrix(work.suites)
        deps = "\n    ".join([*work.install, *RUNNER])
        (folder / "tox.ini").write_text(TOX.format(**TORCH, deps=deps, arguments=shlex.join(self.pytest)))
        self.timed([([sys.executable, "-m", "tox", "run", "--notest"], {})])  # the downloads

    def write_matrix(self, suites: object) -> None:
        (self.folder / "project/matrix.yaml").write_text(json.dumps(self.matrix | {"suites": suites}))

    def timed(self, commands: Sequence[Command], cwd: str = "", status: int = 0) -> float:
        """Seconds until all have ended. They run side by side."""

        def work(command: Command) -> None:
            words, variables = command
            env = self.env | variables
            done = subprocess.run(words, cwd=self.folder / cwd, env=env, capture_output=True, text=True)
            if done.returncode != status:
                sys.exit(f"{words} ended with {done.returncode}:\n{(done.stdout + done.stderr)[-3000:]}")

        started = time.perf_counter()
        with ThreadPoolExecutor() as pool:
            list(pool.map(work, commands))
        return time.perf_counter() - started

    def forget(self, *names: str) -> None:
        for name in names:
            shutil.rmtree(self.folder / name, ignore_errors=True)

    def command(self, *options: str) -> list[str]:
        run = ["pinbump", "run", "--matrix=project/matrix.yaml", "--out=out", "--fresh"]
        return [sys.executable, "-m", *run, *self.work.options, *options]

    def pinbump(self, *options: str, first: bool = False) -> float:
        self.forget("out", *(["cache"] if first else []))
        seconds = self.timed([(self.command(*options), {})])
        for row in json.loads((self.folder / "out/triage.json").read_bytes())["grid"]:
            print(f"  {row['cell']}: {row['seconds']}", file=sys.stderr)
        return seconds

    def tox(self) -> float:
        self.forget(".tox")
        return self.timed([([sys.executable, "-m", "tox", "run-parallel", "--parallel-live"], {})])

    def bare(self) -> float:
        with tempfile.TemporaryDirectory() as cache:
            commands = []
            for env in (self.folder / ".tox" / name for name in TORCH):
                variables = {"TMPDIR": str(env), "TORCHINDUCTOR_CACHE_DIR": f"{cache}/{env.name}"}
                commands.append(([f"{env}/bin/python", "-m", "pytest", *self.pytest], variables))
            return self.timed(commands, "project")

    def bad_news(self) -> tuple[float, float]:
        """A whole run whose last test is a regression, and the time until the next run prints that."""
        (self.folder / "project/tests/zz_test.py").write_text(REGRESSION)
        self.write_matrix({"unit": {"pytest": [*PUBLIC_TESTS, "tests/zz_test.py"], "workers": "auto"}})
        whole = self.timed([(self.command(), {})], status=1)
        started = time.perf_counter()
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        with subprocess.Popen(self.command(), cwd=self.folder, env=self.env, text=True, **pipes) as run:
            next(line for line in run.stderr if "test_regression" in line)
            seconds = time.perf_counter() - started
            run.terminate()
            run.communicate()
        return whole, seconds


def compare(case: str, contenders: Contenders, rounds: int) -> None:
    """The first contender is the peer. They take turns, in an order that alternates."""
    seconds: dict[str, list[float]] = {who: [] for who in contenders}
    for number in range(rounds):
        for who in list(contenders)[:: -1 if number % 2 else 1]:
            seconds[who].append(contenders[who]())
    peer = statistics.median(next(iter(seconds.values())))
    for who, times in seconds.items():
        median = statistics.median(times)
        spread = f"{min(times):.1f} to {max(times):.1f}"
        print(f"{case}, {who}: {median:.1f} s ({spread}), {peer / median:.2f} times as fast", flush=True)


def first_runs(bench: Bench, *, whole: bool) -> Contenders:
    contenders = {"tox-uv": bench.tox, "pinbump --quick": lambda: bench.pinbump("--quick", first=True)}
    if whole:
        contenders["pinbump"] = lambda: bench.pinbump(first=True)
        contenders["pinbump, comparing values"] = lambda: bench.pinbump("--profile=values", first=True)
    return contenders


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--suites", nargs="+", default=["export", "aoti", "tosa"], help="the built-in ones")
    args = parser.parse_args()
    # Beside uv's cache, so that uv can link files for every contender.
    with tempfile.TemporaryDirectory(dir=Path.home(), prefix="pinbump-bench-") as name:
        bench = Bench(Path(name), public_work(Path(name, "project")))
        compare("Own suite, first run", first_runs(bench, whole=True), args.rounds)
        compare("Ready environments", {"bare pytest": bench.bare, "pinbump": bench.pinbump}, args.rounds)
        whole, first_print = bench.bad_news()
        print(
            f"Last night's failure: printed after {first_print:.1f} s; the run takes {whole:.1f} s",
            flush=True,
        )
    with tempfile.TemporaryDirectory(dir=Path.home(), prefix="pinbump-bench-") as name:
        bench = Bench(Path(name), builtin_work(args.suites))
        compare("Built-in suites, first run", first_runs(bench, whole=False), args.rounds)


if __name__ == "__main__":
    main()
