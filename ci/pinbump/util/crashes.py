"""What an exit status says about how a process died."""

import contextlib
import signal
import sys
from dataclasses import dataclass

_SIGNAL_MEANINGS = {
    "SIGABRT": "aborted",
    "SIGBUS": "bus error",
    "SIGFPE": "arithmetic fault",
    "SIGILL": "illegal instruction",
    "SIGKILL": "killed, often for lack of memory",
    "SIGSEGV": "segmentation fault",
    "SIGTERM": "terminated",
    "SIGTRAP": "trap",
}


_WINDOWS_FAULTS = {0xC0000005: "SIGSEGV", 0xC00000FD: "SIGSEGV", 0xC000001D: "SIGILL", 0xC0000409: "SIGABRT"}
_WINDOWS_ABORT = 3  # what abort() of the C runtime exits with


@dataclass(frozen=True)
class Crash:
    signal: str

    @property
    def from_outside(self) -> bool:
        """Someone ended the process. Its own code need not be at fault."""
        return self.signal in ("SIGKILL", "SIGTERM", "SIGINT")

    def __str__(self) -> str:
        meaning = f" ({_SIGNAL_MEANINGS[self.signal]})" if self.signal in _SIGNAL_MEANINGS else ""
        return f"crashed with {self.signal}{meaning}"


def crash_of(status: int) -> Crash | None:
    """The signal behind an exit status, as Python (-11), a shell (139) or Windows gives it."""
    if status == _WINDOWS_ABORT and sys.platform.startswith("win32"):
        return Crash("SIGABRT")
    name = _WINDOWS_FAULTS.get(status & 0xFFFFFFFF, "")
    if not name and (status < 0 or status > 128):
        with contextlib.suppress(ValueError):
            name = signal.Signals(-status if status < 0 else status - 128).name
    if name in _SIGNAL_MEANINGS or (name and status < 0):
        return Crash(name)
    return None
