"""What `pinbump run --failed` costs beyond bare pytest, for one test in ready environments.

    python benchmarks/failed.py

The torches are stand-ins, so that the difference is pinbump's own time. The project has 2,000 tests.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.index import Index
from support.project import BASELINE, CANDIDATE, Project

RUNS = 5
FILES, TESTS_EACH = 100, 20
TEST = "tests/test_broken.py::test_broken"
BROKEN = "import torch\n\ndef test_broken():\n    assert not torch.NEW\n"
FIXED = "import torch\n\ndef test_broken():\n    assert torch.__version__\n"


def pinbump(*arguments: str) -> "subprocess.CompletedProcess[str]":
    return subprocess.run([sys.executable, "-m", "pinbump", *arguments], capture_output=True, text=True)


def measured(work: Callable[[], None]) -> tuple[float, float]:
    """The median seconds on the clock, and of the CPU."""
    work()
    walls, cpus = [], []
    for _ in range(RUNS):
        started, before = time.monotonic(), os.times()
        work()
        after = os.times()
        walls.append(time.monotonic() - started)
        cpus.append(
            after.children_user + after.children_system - before.children_user - before.children_system
        )
    return statistics.median(walls), statistics.median(cpus)


def compare(label: str, pythons: list[str], status: int) -> None:
    def bare() -> None:
        for python in pythons:
            subprocess.run([python, "-m", "pytest", "-p", "no:cacheprovider", TEST], capture_output=True)

    def failed() -> None:
        done = pinbump("run", "--failed", "first", "--out", "again")
        assert done.returncode == status, done.stdout + done.stderr

    (bare_wall, bare_cpu), (wall, cpu) = measured(bare), measured(failed)
    print(
        f"{label}: --failed {wall:.2f} s ({cpu:.2f} CPU), bare pytest in both cells {bare_wall:.2f} s "
        f"({bare_cpu:.2f} CPU), difference {wall - bare_wall:+.2f} s ({cpu - bare_cpu:+.2f} CPU)"
    )


def main() -> None:
    with Index() as index, tempfile.TemporaryDirectory() as folder:
        os.environ["PINBUMP_CACHE_DIR"] = f"{folder}/cache"
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        project = Project(Path(folder, "project"), index)
        passing = "".join(f"def test_{number}():\n    pass\n" for number in range(TESTS_EACH))
        project.write({f"tests/test_{number}.py": passing for number in range(FILES)})
        project.write({"tests/test_broken.py": BROKEN})
        os.chdir(project.root)
        project.serve_releases("NEW = False", "NEW = True")
        project.matrix(suites={"unit": {"pytest": "tests"}})
        project.commit()
        first = pinbump("run", "--out", "first")
        assert first.returncode == 1, first.stdout + first.stderr
        where = ("--from", "first", "--", "python", "-c", "import sys; print(sys.executable)")
        pythons = [pinbump("shell", cell, *where).stdout.strip() for cell in (BASELINE, CANDIDATE)]
        compare("still failing", pythons, 1)
        project.write({"tests/test_broken.py": FIXED})
        compare("fixed", pythons, 0)
        os.chdir(Path.home())


if __name__ == "__main__":
    main()
