"""Time `pinbump plan` for 24 cells against loopback pages of 1,500 links. Run: python benchmarks/plan.py"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from datetime import date, timedelta
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.index import Index
from support.wheels import WheelFile

ACCELERATORS = ("cpu", "cu126", "cu130")
PLATFORMS = ("manylinux_2_28_x86_64", "manylinux_2_28_aarch64", "win_amd64", "linux_s390x", "win_arm64")
TAGS = [f"cp3{minor}-cp3{minor}-{platform}" for minor in range(10, 15) for platform in PLATFORMS]
RELEASES = [f"2.{minor}.0" for minor in range(60)]
NIGHTLIES = [f"2.60.0.dev{date.today() - timedelta(days=ago):%Y%m%d}" for ago in range(60)]
RUNS = 5


def fill(index: Index) -> None:
    for channel, versions in (("release", RELEASES), ("test", RELEASES), ("nightly", NIGHTLIES)):
        for accelerator in ACCELERATORS:
            for name in ("torch", "torchvision", "torchaudio"):
                for version in versions:
                    needs = "" if name == "torch" else f"Requires-Dist: torch=={version}\n"
                    names = [f"{name}-{version}+{accelerator}-{tag}.whl" for tag in TAGS]
                    files = [
                        WheelFile(name, each, each.encode(), f"Name: {name}\n{needs}".encode())
                        for each in names
                    ]
                    index.add(channel, *files, accelerator=accelerator)


def _cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def main() -> None:
    with Index() as index, tempfile.TemporaryDirectory() as folder:
        fill(index)
        matrix = {
            "baseline": "2.57.0",
            "candidates": [
                "latest",
                {"channel": "test", "torch": "2.59.0"},
                {"channel": "nightly", "torch": "latest"},
            ],
            "accelerators": ACCELERATORS,
            "python": ["3.11", "3.12"],
            "os": "linux",
            "companions": ["torchvision", "torchaudio"],
            "indexes": {"pytorch": f"{index.url}/whl", "pypi": f"{index.url}/simple"},
        }
        Path(folder, "matrix.yaml").write_text(json.dumps(matrix))
        seconds = []
        cpu_before = _cpu_seconds()
        for number in range(RUNS):
            index.requests.clear()
            cold = os.environ | {"PINBUMP_CACHE_DIR": f"{folder}/cache-{number}"}
            started = time.perf_counter()
            command = [sys.executable, "-m", "pinbump", "plan", "--json"]
            plan = json.loads(subprocess.check_output(command, cwd=folder, env=cold))
            seconds.append(time.perf_counter() - started)
        pages = Counter(index.asked("/$"))
        links = {len(index.pages[page]) for page in pages}
        print(f"{len(plan['cells'])} cells, {len(pages)} pages of {links} links")
        print(f"most fetches of one page: {max(pages.values())}")
        spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
        print(f"median {statistics.median(seconds):.2f} s ({spread}, {RUNS} runs)")
        print(f"{(_cpu_seconds() - cpu_before) / RUNS:.2f} CPU seconds a run")


if __name__ == "__main__":
    main()
