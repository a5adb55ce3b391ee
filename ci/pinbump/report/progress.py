"""What each cell is doing, on standard error: a live table, or plain lines."""

import contextlib
import time
from collections.abc import Iterator

from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from pinbump.report.terminal import console, inert
from pinbump.util.text import one_line

_QUIET_SECONDS = 60  # a plain log hears of a long job this often


class Progress:
    def __init__(self) -> None:
        self._screen = console(errors=True)
        self._active: dict[str, tuple[str, float]] = {}
        self._expected: dict[str, float] = {}
        self._spinner = Spinner("dots")
        self._last_line = 0.0

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        live = Live(console=self._screen, get_renderable=self._table, transient=True, redirect_stdout=False)
        with live if self._screen.is_terminal else contextlib.nullcontext():
            yield

    def expect(self, cell: str, seconds: float) -> None:
        """How long what it does next took in the last run, or 0 if that is not known."""
        self._expected[cell] = seconds

    def doing(self, cell: str, what: str, *, detail: str = "") -> None:
        since = self._active.get(cell, ("", time.monotonic()))[1]
        self._active[cell] = (f"{what} {detail}", since)
        if not self._screen.is_terminal and (
            not detail or time.monotonic() - self._last_line > _QUIET_SECONDS
        ):
            self.say(f"{cell}: {what} {detail} {self._time_left(cell, since)}")

    def finished(self, cell: str) -> None:
        self._active.pop(cell, None)
        self._expected.pop(cell, None)

    def _time_left(self, cell: str, since: float) -> str:
        left = self._expected.get(cell, 0) - (time.monotonic() - since)
        return f"(about {_clock(left + 1)} left)" if left > 0 else ""

    def say(self, line: str) -> None:
        self._last_line = time.monotonic()
        with contextlib.suppress(OSError):  # a terminal that was closed must cost no result
            self._screen.print(Text(inert(one_line(line, 2000))))

    def _table(self) -> Table:
        table = Table.grid(padding=(0, 1))
        for cell, (what, since) in list(self._active.items()):
            table.add_row(
                self._spinner,
                Text(cell, "bold"),
                Text(one_line(what)),
                Text(f"{_clock(time.monotonic() - since)} {self._time_left(cell, since)}", "dim"),
            )
        return table


def _clock(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(int(seconds), 60))
