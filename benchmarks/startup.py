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
        for _ in range(1 + ROUNDS):  # the first writes the bytecode
            for name, (arguments, cwd) in commands.items():
                started = time.perf_counter()
                subprocess.run(
                    [sys.executable, "-m", *arguments], cwd=cwd, env=env, capture_output=True, check=True
                )
                seconds[name].append(time.perf_counter() - started)
    for name, (_, *times) in seconds.items():
        print(f"{name}: {statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})")


if __name__ == "__main__":
    main()
