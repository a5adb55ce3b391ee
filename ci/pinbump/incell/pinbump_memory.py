"""Writes down the most memory that a process has held, as it exits.

It is also a pytest plugin, which finds the test that raised that peak most. PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import atexit
import sys

from pinbump_start import note, quietly

if sys.platform != "win32":
    from resource import RUSAGE_CHILDREN, RUSAGE_SELF, getrusage

_NOTICEABLE = 16 << 20


def _peak(*, of_children: bool = False) -> int:
    if sys.platform == "win32":
        return 0
    most = getrusage(RUSAGE_CHILDREN if of_children else RUSAGE_SELF).ru_maxrss
    return most if sys.platform == "darwin" else most * 1024


def _own_peak() -> int:
    """Linux's `getrusage` also counts what the parent held when it started this process."""
    return int(quietly(_read_status) or _peak())


def _read_status() -> int:
    with open("/proc/self/status", "rb") as status:  # noqa: PTH123
        return int(status.read().partition(b"VmHWM:")[2].split()[0]) * 1024


def _reset_peak() -> None:
    with open("/proc/self/clear_refs", "w") as control:  # noqa: PTH123
        control.write("5")


class _Meter:
    def __init__(self) -> None:
        self.before_test = self.largest_rise = 0
        self.test = ""
        self._programs_peak = self._before_pause = self._after_pause = 0

    def pause(self) -> None:
        """From here to `resume`, the memory that is taken is pinbump's."""
        self._before_pause = _own_peak()
        if self._before_pause > self._after_pause:
            self._programs_peak = max(self._programs_peak, self._before_pause)

    def resume(self) -> None:
        self._after_pause = _own_peak()
        if self._after_pause > self._before_pause + _NOTICEABLE:
            quietly(_reset_peak)  # or the program's own rises would go unseen below it
            self._after_pause = _own_peak()

    def write(self, folder: str) -> None:
        self.pause()
        record = {
            "peak": self._before_pause,
            "own": self._programs_peak,
            "children": _peak(of_children=True),
            "device": quietly(_device_peak) or 0,
            "test": self.test,
        }
        note(folder, record)


def _device_peak() -> int:
    cuda = sys.modules["torch"].cuda
    devices = range(cuda.device_count()) if cuda.is_initialized() else ()
    return max((int(cuda.max_memory_allocated(each)) for each in devices), default=0)


meter = _Meter()


def pytest_runtest_logstart() -> None:
    meter.before_test = _peak()


def pytest_runtest_logfinish(nodeid: str) -> None:
    if (rise := _peak() - meter.before_test) > meter.largest_rise:
        meter.largest_rise, meter.test = rise, nodeid


def start(folder: str) -> None:
    atexit.register(quietly, meter.write, folder)
