"""A child process that the user watches and types to, such as a shell or a debugger."""

import codecs
import contextlib
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from io import BufferedReader
from pathlib import Path
from typing import cast

import psutil

from pinbump.util import secrets
from pinbump.util.errors import InputError

_SECONDS_TO_DRAIN = 5  # a process that the child left behind may hold the pipe open


def run_attached(
    command: Sequence[str | Path],
    cwd: Path,
    env: Mapping[str, str],
    shown: Callable[[str], str] | None = None,
) -> int:
    """The exit status, or minus a signal's number.

    Where the output goes to a log and not to a terminal, it is masked and then passes through `shown`.
    """
    through_us = shown is not None and not sys.stdout.isatty()
    sys.stdout.flush()
    try:
        child = subprocess.Popen(
            command,
            cwd=cwd,
            env=env,
            stdout=subprocess.PIPE if through_us else None,
            stderr=subprocess.STDOUT if through_us else None,
        )
    except OSError as error:
        raise InputError(f"cannot start {command[0]}: {error.strerror}.") from None
    relay = threading.Thread(target=_relay, args=(child.stdout, shown), daemon=True)
    try:
        if through_us:
            relay.start()
        with _keyboard_left_to_child():
            child.wait()
    finally:
        if child.poll() is None:
            _kill(child.pid)
            child.wait()
    if through_us:
        relay.join(_SECONDS_TO_DRAIN)
    return child.returncode


def _relay(pipe: object, shown: Callable[[str], str]) -> None:
    """Not line by line, since a debugger's prompt ends in no newline."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    pending = ""
    with cast(BufferedReader, pipe) as source, contextlib.suppress(BrokenPipeError):
        while chunk := source.read1(1 << 16):
            pending += decoder.decode(chunk)
            cut = secrets.whole_part(pending)
            print(shown(secrets.mask(pending[:cut])), end="", flush=True)
            pending = pending[cut:]
        print(shown(secrets.mask(pending)), end="", flush=True)


@contextlib.contextmanager
def _keyboard_left_to_child() -> Iterator[None]:
    """A terminal sends Ctrl-C to both processes. A shell or a debugger goes on after it, so we must too."""
    if not sys.stdin or not sys.stdin.isatty() or threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def _kill(pid: int) -> None:
    with contextlib.suppress(psutil.Error):
        child = psutil.Process(pid)
        for process in (*child.children(recursive=True), child):
            with contextlib.suppress(psutil.Error):
                process.kill()
