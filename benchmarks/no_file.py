"""`pinbump run VERSION` with no matrix.yaml in ready environments, against two bare pytests side by side.

    python benchmarks/no_file.py PATH/TO/torchinfo [--baseline 2.11.0] [--candidate 2.16.0] [-k EXPR]

The target is 1.5 times. It runs the baseline each time (--fresh), as the bare pytests do. By default
it leaves out the tests that download weights, and those that 2.16 breaks, which only pinbump would confirm.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path


def measured(work: Callable[[], None], rounds: int) -> tuple[float, float]:
    """The median seconds on the clock, and of the CPU."""
    walls, cpus = [], []
    for _ in range(rounds):
        started, before = time.monotonic(), os.times()
        work()
        walls.append(time.monotonic() - started)
        cpus.append(sum(os.times()[2:4]) - sum(before[2:4]))
    return statistics.median(walls), statistics.median(cpus)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("project", type=Path)
    parser.add_argument("--baseline", default="2.11.0")
    parser.add_argument("--candidate", default="2.16.0")
    parser.add_argument("-k", default="not eval_order and not flan and not jit")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        project, cache = Path(scratch, "project"), Path(scratch, "cache")
        subprocess.run(["git", "clone", "--quiet", args.project, project], check=True)
        env = os.environ | {"PINBUMP_CACHE_DIR": str(cache), "OMP_NUM_THREADS": "1"}
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        if args.k:  # pinbump's own -k would leave the checks out
            env["PYTEST_ADDOPTS"] = f"-k '{args.k}'"

        def run() -> None:
            command = [sys.executable, "-m", "pinbump", "run", args.candidate, "--baseline", args.baseline]
            done = subprocess.run([*command, "--fresh"], cwd=project, env=env, capture_output=True, text=True)
            assert done.returncode in (0, 1), done.stdout + done.stderr

        def bare() -> None:
            pythons = list(cache.glob("envs/*/*/venv/bin/python"))
            assert len(pythons) == 2, pythons
            command = ["-m", "pytest", "-p", "no:cacheprovider", "tests"]
            both = [
                subprocess.Popen([python, *command], cwd=project, env=env, stdout=subprocess.DEVNULL)
                for python in pythons
            ]
            assert all(each.wait() in (0, 1) for each in both)

        run()
        bare()
        (bare_wall, bare_cpu), (wall, cpu) = measured(bare, args.rounds), measured(run, args.rounds)
    print(f"two bare pytests: {bare_wall:.1f} s ({bare_cpu:.1f} CPU)")
    print(
        f"pinbump run: {wall:.1f} s ({cpu:.1f} CPU), {wall / bare_wall:.2f} times ({cpu / bare_cpu:.2f} CPU)"
    )


if __name__ == "__main__":
    main()
