"""Ends pinbump's children if pinbump is killed outright. Left alone, they would disturb the next run.

This file is also the program that does it: it waits for the end of a pipe that only pinbump holds.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from functools import cache

_TELLING = threading.Lock()


@contextlib.contextmanager
def watching(leader: int) -> Iterator[Callable[[Collection[int]], None]]:
    """`leader` is a child that leads a process group. The function takes its descendants, which may too."""
    watched: set[int] = set()

    def watch(now: set[int]) -> None:
        _tell("".join([*(f"+{pid}\n" for pid in now - watched), *(f"-{pid}\n" for pid in watched - now)]))
        watched.clear()
        watched.update(now)

    watch({leader})
    try:
        yield lambda descendants: watch({leader, *descendants})
    finally:
        watch(set())


@cache
def _reaper() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-I", "-S", __file__],
        cwd=os.path.dirname(sys.executable),  # noqa: PTH120
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def _tell(lines: str) -> None:
    with _TELLING, contextlib.suppress(OSError):
        if pipe := _reaper().stdin:
            pipe.write(lines.encode())


def _reap() -> None:
    leaders: set[int] = set()
    for line in sys.stdin:
        (leaders.add if line.startswith("+") else leaders.discard)(int(line[1:]))
    for leader in leaders:
        with contextlib.suppress(OSError):
            if sys.platform == "win32":
                subprocess.run(["taskkill", "/T", "/F", "/PID", str(leader)], check=False)
            else:
                os.killpg(leader, signal.SIGKILL)


if __name__ == "__main__":
    _reap()
