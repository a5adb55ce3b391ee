"""Child processes with a time limit, a bounded log, and no survivors."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeVar

import psutil

from pinbump.util import reaper, secrets
from pinbump.util.overlay import under_mounts

T = TypeVar("T")
LOG_LIMIT = 32 << 20
TAIL_LIMIT = 64 << 10
_POLL_SECONDS = 0.2
_FEW_BYTES, _PAUSE_SECONDS = 4, 0.02
_TICKS_PER_CENSUS = 5  # listing descendants reads every process of the machine


_POOL_THREAD = "pinbump-pool"
_stop = threading.Event()


@contextlib.contextmanager
def threads(size: int) -> Iterator[ThreadPoolExecutor]:
    """A pool that ends with the block. An exception, such as Ctrl-C, stops every child process."""
    pool = ThreadPoolExecutor(size, _POOL_THREAD)
    try:
        yield pool
    except BaseException:
        _stop.set()
        raise
    finally:
        try:
            pool.shutdown(cancel_futures=True)
        finally:
            if not threading.current_thread().name.startswith(_POOL_THREAD):  # the outermost pool
                _stop.clear()


def result_of(work: "Future[T]") -> T:
    while not wait([work], timeout=1).done:  # with a timeout, so that Windows hears Ctrl-C
        pass
    return work.result()


@dataclass(frozen=True)
class Finished:
    status: int
    tail: str
    timed_out: bool = False

    @property
    def ok(self) -> bool:
        return self.status == 0 and not self.timed_out


class Log:
    """One log file. Whatever enters it has its secrets masked first."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path = path

    def write(self, text: str) -> None:
        with self.path.open("a", encoding="utf-8", errors="replace") as file:
            file.write(secrets.mask(text) + "\n")

    def mask_again(self, start: int) -> str:
        """The text from this byte on, after masking the secrets that became known since it was written."""
        with self.path.open("r+b") as file:
            file.seek(start)
            text = secrets.mask(file.read().decode("utf-8", "replace"))
            file.seek(start)
            file.write(text.encode())
            file.truncate()
        return text


class _Drain(threading.Thread):
    """Copies a child's output to the log up to LOG_LIMIT, and remembers its end."""

    def __init__(self, pipe: IO[bytes], log: Log) -> None:
        super().__init__(daemon=True)
        self._pipe, self._log = pipe, log
        self._end = bytearray()
        self.size = 0

    def run(self) -> None:
        pending = b""
        with self._pipe:
            while chunk := os.read(self._pipe.fileno(), 1 << 16):
                if len(chunk) < _FEW_BYTES:
                    time.sleep(_PAUSE_SECONDS)  # waking for each of pytest's dots would slow it down
                self._end += chunk
                del self._end[: -2 * TAIL_LIMIT]
                self.size += len(chunk)
                if self.size > LOG_LIMIT:
                    continue
                # Whole lines only, so that no secret is split between two writes.
                lines, newline, pending = (pending + chunk).rpartition(b"\n")
                if newline:
                    self._keep(lines)
                if len(pending) > 1 << 20:
                    cut = secrets.whole_part(pending.decode("latin-1")) or len(pending)
                    self._keep(pending[:cut])
                    pending = pending[cut:]
        if self.size > LOG_LIMIT:
            self._keep(f"\n[cut: {self.size:,} bytes in all; the end follows]\n{self.tail()}".encode())
        elif pending:
            self._keep(pending)

    def _keep(self, data: bytes) -> None:
        # On a full disk the pipe must still be drained, or the child would block.
        with contextlib.suppress(OSError):
            self._log.write(data.decode("utf-8", "replace"))

    def tail(self) -> str:
        """Masked before it is cut, so that it cannot start in the middle of a secret."""
        return secrets.mask(bytes(self._end).decode("utf-8", "replace"))[-TAIL_LIMIT:]


def run(
    command: Sequence[str | Path],
    *,
    cwd: Path,
    env: Mapping[str, str],
    log: Log,
    timeout: float,
    stalled: Callable[[], bool] = lambda: False,
) -> Finished:
    """Run a command to its end, its time limit, or until `stalled` says so."""
    arguments = [str(part) for part in command]
    log.write(f"$ {shlex.join(map(secrets.mask, arguments))}")
    started, variables = under_mounts(arguments, env)
    try:
        child = subprocess.Popen(
            started,
            cwd=cwd,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except OSError as error:
        log.write(message := f"cannot start {arguments[0]}: {error.strerror}")
        return Finished(127, message)
    assert child.stdout is not None
    drain = _Drain(child.stdout, log)
    drain.start()
    deadline = time.monotonic() + timeout
    descendants: set[psutil.Process] = set()
    timed_out, ticks = False, 0
    with reaper.watching(child.pid) as watch:
        try:
            while not timed_out and not _ended(child):
                if _stop.is_set():
                    raise KeyboardInterrupt
                if (ticks := ticks + 1) < 2 * _TICKS_PER_CENSUS or not ticks % _TICKS_PER_CENSUS:
                    descendants = {each for each in descendants if each.is_running()} | _descendants(child)
                    watch([descendant.pid for descendant in descendants])
                timed_out = time.monotonic() > deadline or stalled()
        finally:
            _kill(child, descendants)
            drain.join(5)
    if timed_out:
        log.write("[stopped: out of time]")
    return Finished(child.returncode, drain.tail(), timed_out)


def _ended(child: "subprocess.Popen[bytes]") -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(_POLL_SECONDS)
    return child.returncode is not None


def _descendants(child: "subprocess.Popen[bytes]") -> set[psutil.Process]:
    try:
        return set(psutil.Process(child.pid).children(recursive=True))
    except psutil.Error:
        return set()


def _kill(child: "subprocess.Popen[bytes]", descendants: set[psutil.Process]) -> None:
    # The group catches orphans. The list catches those that left the group, and serves Windows.
    if child.returncode is None:
        descendants = descendants | _descendants(child)
    if sys.platform != "win32":
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
    for descendant in descendants:
        with contextlib.suppress(psutil.Error):
            descendant.kill()
    child.kill()
    child.wait()
