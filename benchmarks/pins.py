"""Time `pinbump pins` on a folder, in a new process each run: python benchmarks/pins.py FOLDER"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

SOURCES = Path(__file__).resolve().parent.parent / "ci"
PROGRAM = "import sys; from pinbump.cli import main; sys.exit(main())"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--limit", type=float, default=3, help="seconds that the median may take")
    args = parser.parse_args()
    command = [sys.executable, "-c", PROGRAM, "pins", str(args.folder)]
    env = os.environ | {"PYTHONPATH": str(SOURCES)}
    seconds = []
    for _ in range(max(1, args.runs)):
        start = time.perf_counter()
        run = subprocess.run(command, env=env, capture_output=True, encoding="utf-8", errors="replace")
        seconds.append(time.perf_counter() - start)
        if run.returncode not in (0, 1) or not run.stdout:
            sys.exit(f"pinbump pins failed:\n{run.stderr}")
    median = statistics.median(seconds)
    print(run.stdout.splitlines()[-1])
    print(f"median {median:.2f} s, fastest {min(seconds):.2f} s, slowest {max(seconds):.2f} s")
    return 0 if median < args.limit else 1


if __name__ == "__main__":
    sys.exit(main())
