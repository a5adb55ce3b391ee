"""Time `pinbump triage` and its reports against a bare XML parse. Run: python benchmarks/triage.py"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

SIZES = (50_000, 100_000, 200_000)
FAILING_ONE_IN = 50
CAUSES = 40
RUNS = 3
BARE_PARSE = "import sys, xml.etree.ElementTree as E; [E.parse(path) for path in sys.argv[1:]]"


def write_junit(path: Path, tests: int, shift: int) -> None:
    """With a shift, every other failure moves to a test that passed without it."""
    failing = {n + (shift if n % (2 * FAILING_ONE_IN) else 0) for n in range(0, tests, FAILING_ONE_IN)}
    path.parent.mkdir(exist_ok=True)
    with path.open("w") as file:
        file.write("<testsuite>")
        for number in range(tests):
            file.write(
                f'<testcase classname="tests.test_{number // 500}" name="test_op[{number}]" time="0.01">'
            )
            if number in failing:
                operator = f"aten.op{number // FAILING_ONE_IN % CAUSES}"
                error = f"RuntimeError: no kernel for {operator} at 0x{number:012x}"
                frames = f"tests/test_a.py:{number}: in test_op\n    run(model)\n" * 8
                file.write(f'<failure message="{error}">{frames}E   {error}</failure>')
            file.write("</testcase>")
        file.write("</testsuite>")


def measure(*arguments: str | Path) -> tuple[float, float]:
    """The least CPU seconds of a few runs, and the peak memory in MB."""
    costs = []
    for _ in range(RUNS):
        child = subprocess.Popen(
            [sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(child.pid, 0)
        assert os.waitstatus_to_exitcode(status) in (0, 1), arguments
        costs.append((usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024))
    return min(costs)


def main() -> None:
    for tests in SIZES:
        with tempfile.TemporaryDirectory() as name:
            # An installed pinbump has its bytecode.
            os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
            os.environ["PYTHONPYCACHEPREFIX"] = f"{name}/bytecode"
            baseline, candidate, out = (Path(name, each) for each in ("baseline", "candidate", "out"))
            write_junit(baseline / "job.xml", tests, 0)
            write_junit(candidate / "job.xml", tests, 1)
            bare, _ = measure("-c", BARE_PARSE, baseline / "job.xml", candidate / "job.xml")
            sides = ("--baseline", baseline, "--candidate", candidate)
            seconds, memory = measure("-m", "pinbump", "triage", *sides, "--out", out)
            print(f"{tests:>7,} a side: {seconds:.2f} s, {seconds / bare:.1f} parses, {memory:.0f} MB")


if __name__ == "__main__":
    main()
