"""A child process that the user watches and types to, such as a shell or a debugger."""

import codecs
import contextlib
import os
import select
import shutil
import signal
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import psutil

from pinbump.util import secrets
from pinbump.util.errors import InputError
from pinbump.util.overlay import under_mounts

_SECONDS_TO_DRAIN = 5  # a process that the child left behind may hold the pipe open
_SECONDS_OF_QUIET = 0.05


def run_attached(
    command: Sequence[str | Path],
    cwd: Path,
    env: Mapping[str, str],
    for_a_log: Callable[[str], str] | None = None,
) -> int:
    """The exit status, or minus a signal's number.

    With `for_a_log`, the output is masked as it comes. Where it goes to no terminal, it also passes that.
    """
    on_terminal = sys.stdout.isatty()
    sink, relay = None, None
    if for_a_log and (secrets.any_known() or not on_terminal):
        source, sink = _terminal() if on_terminal else os.pipe()
        relay = threading.Thread(target=_relay, args=(source, str if on_terminal else for_a_log), daemon=True)
        relay.start()
    sys.stdout.flush()
    started, variables = under_mounts(command, env)
    try:
        # Under mounts, a missing program would only show as an exit status.
        program = os.fspath(command[0])
        if not shutil.which(cwd / program if os.sep in program else program, path=env.get("PATH")):
            raise InputError(f"cannot start {program}: there is no such program.")
        child = subprocess.Popen(started, cwd=cwd, env=variables, stdout=sink, stderr=sink)
    except OSError as error:
        raise InputError(f"cannot start {command[0]}: {error.strerror}.") from None
    finally:
        if sink is not None:
            os.close(sink)
    try:
        with _keyboard_left_to_child():
            child.wait()
    finally:
        if child.poll() is None:
            _kill(child.pid)
            child.wait()
    if relay:
        relay.join(_SECONDS_TO_DRAIN)
    return child.returncode


def _terminal() -> tuple[int, int]:
    """Both ends of a terminal like ours, so that the child keeps its colours and its line editing."""
    if sys.platform == "win32":
        return os.pipe()
    import fcntl
    import termios
    import tty

    source, sink = os.openpty()
    tty.setraw(sink)
    size = shutil.get_terminal_size()
    fcntl.ioctl(sink, termios.TIOCSWINSZ, struct.pack("HHHH", size.lines, size.columns, 0, 0))
    return source, sink


def _relay(source: int, shown: Callable[[str], str]) -> None:
    """Not line by line, since a debugger's prompt ends in no newline."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    pending = ""
    with contextlib.suppress(BrokenPipeError), os.fdopen(source, "rb", buffering=0) as file:
        while chunk := _read(file):
            pending += decoder.decode(chunk)
            # What a person types is echoed key by key, and must not wait for the word's end.
            is_quiet = file.isatty() and not select.select([file], [], [], _SECONDS_OF_QUIET)[0]
            cut = len(pending) if is_quiet else secrets.whole_part(pending)
            print(shown(secrets.mask(pending[:cut])), end="", flush=True)
            pending = pending[cut:]
        print(shown(secrets.mask(pending)), end="", flush=True)


def _read(file: BinaryIO) -> bytes:
    try:
        return file.read(1 << 16)
    except OSError:  # how a terminal tells of its end on Linux
        return b""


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
