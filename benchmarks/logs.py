"""Time `pinbump triage` on 200 logs of 3 MB, beside reading their lines. Run: python benchmarks/logs.py"""

import sys
import tempfile
from pathlib import Path

from triage import measure

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.github_logs import pytest_output, raw, step

JOBS, SIZE = 100, 3_000_000
READ_LINES = """
import pathlib, sys
for path in pathlib.Path(sys.argv[1]).rglob("*.log"):
    for line in path.open(encoding="utf-8"):
        pass
"""
COMPILER = "src/a.cpp:3:5: error: 'optional' was not declared\nninja: build stopped: subcommand failed.\n"


def log(job: int, *, fails: bool, side: int) -> str:
    """One job in three is a build and the others run pytest. Nearly all of a log is its last step."""
    if job % 3:
        lines = (
            f"tests/test_ops.py::test_{'error' if n % 50 == 0 else 'op'}[float32-{n}] PASSED [ 50%]\n"
            for n in range(99_999)
        )
        errors = {f"test_{n}": f"RuntimeError: no kernel for op{n}" for n in range(5 + side)}
        ending = pytest_output(**errors) if fails else pytest_output()
    else:
        lines = (
            f"[{n}/99999] Building CXX object kernels/CMakeFiles/ops.dir/op_{n}.cpp.o\n"
            for n in range(99_999)
        )
        ending = COMPILER if fails else ""
    text = raw(step("ci.sh", "".join(lines)), whole=False)[:SIZE].rpartition("\n")[0] + "\n"
    return text + raw(step("x", ending, int(fails))).partition("{0}\n")[2].partition("\n")[2]


def main() -> None:
    logs = {
        (kind, fails, side): log(kind, fails=fails, side=side)
        for kind in (0, 1)
        for fails in (False, True)
        for side in (0, 1)
    }
    print("| Red logs | Reading lines | pinbump triage | Ratio | Peak memory |")
    print("| ---: | ---: | ---: | ---: | ---: |")
    for red in ((5, 20), (JOBS, JOBS)):
        with tempfile.TemporaryDirectory() as scratch:
            sides = [Path(scratch, name) for name in ("baseline", "candidate")]
            for side, folder in enumerate(sides):
                folder.mkdir()
                for job in range(JOBS):
                    (folder / f"job{job}.log").write_text(
                        logs[min(job % 3, 1), job < red[side], side], "utf-8"
                    )
            bare, _ = measure("-c", READ_LINES, scratch)
            out = Path(scratch, "out")
            seconds, memory = measure(
                "-m", "pinbump", "triage", "--baseline", sides[0], "--candidate", sides[1], "--out", out
            )
            assert (out / "triage.md").read_text("utf-8").startswith("# ❌ Regression")
            print(f"| {sum(red)} | {bare:.2f} s | {seconds:.2f} s | {seconds / bare:.1f} | {memory:.0f} MB |")


if __name__ == "__main__":
    main()
