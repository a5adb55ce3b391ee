"""How long `pinbump --help` and `nox -l` take, beside an empty noxfile. Run: python benchmarks/startup.py"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 15
REPOSITORY = Path(__file__).parent.parent


def _cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "noxfile.py").write_text("import nox\n@nox.session\ndef empty(session): ...\n")
        env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
        env["PYTHONPYCACHEPREFIX"] = f"{folder}/bytecode"
        commands = {
            "pinbump --help": (["pinbump", "--help"], REPOSITORY),
            "nox -l": (["nox", "-l"], REPOSITORY),
            "nox -l, empty noxfile": (["nox", "-l"], Path(folder)),
        }
        seconds: dict[str, list[float]] = {name: [] for name in commands}
        cpu: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(1 + ROUNDS):  # the first writes the bytecode
            for name, (arguments, cwd) in commands.items():
                started, cpu_before = time.perf_counter(), _cpu_seconds()
                subprocess.run(
                    [sys.executable, "-m", *arguments], cwd=cwd, env=env, capture_output=True, check=True
                )
                seconds[name].append(time.perf_counter() - started)
                cpu[name].append(_cpu_seconds() - cpu_before)
    for name, (_, *times) in seconds.items():
        wall = f"{statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})"
        print(f"{name}: {wall}, {statistics.median(cpu[name][1:]):.2f} CPU seconds")


if __name__ == "__main__":
    main()
