"""Joining a nightly's version to its date, when the two are kept apart."""

from dataclasses import replace

from pinbump.pins.mentions import Pin, series
from pinbump.pins.names import is_any_nightly


def join_dates(pins: list[Pin]) -> list[Pin]:
    dates = [pin for pin in pins if pin.kind == "date" and pin.live]
    references = [pin for pin in pins if pin.kind == "reference"]
    # Beside CHANNEL = "test", the code keeps the date but does not append it.
    resting = {pin.file for pin in pins if pin.kind == "channel" and pin.live and pin.value != "nightly"}
    joined = [_dated(_as_read(pin, references, dates), dates, resting) for pin in pins]
    users = [pin for pin in joined if pin.date_variable and pin.live]
    torch_files = {pin.file for pin in pins if pin.package == "torch"}
    owned = (_owned(pin, users, dates, torch_files) if pin.kind == "date" else pin for pin in joined)
    return [pin for pin in owned if pin.package or pin.kind != "date"]


def dates_of(pin: Pin, dates: list[Pin]) -> list[Pin]:
    """The definitions of the date that a pin appends: those of its own file, or else any."""
    named = [date for date in dates if pin.date_variable and date.variable == pin.date_variable]
    return [date for date in named if date.file == pin.file] or named


def day(date: Pin) -> str:
    return date.value[-8:]


def _as_read(pin: Pin, references: list[Pin], dates: list[Pin]) -> Pin:
    """A constant means what the requirements that read it make of it."""
    if not (pin.live and pin.kind == "version" and pin.variable) or pin.date_suffix or pin.is_nightly:
        return pin
    readers = [reference for reference in references if reference.variable == pin.variable]
    if readers := [reader for reader in readers if reader.file == pin.file] or readers:
        return replace(pin, date_variable=next((r.date_variable for r in readers if r.date_variable), ""))
    if pin.value.count(".") == 1:
        return replace(pin, kind="series", version=f"{pin.value}.*")
    near = [date for date in dates if _home(date) == _home(pin)]
    own = [date for date in near if date.package == pin.package and not is_any_nightly(date.variable)]
    shared = [date for date in near if is_any_nightly(date.variable)]
    return replace(pin, date_variable=(own or shared)[0].variable) if own or shared else pin


def _home(pin: Pin) -> str:
    """Where a version looks for its date: its file, or its folder if each value has a file to itself."""
    return pin.file.rpartition("/")[0] if pin.is_whole_file else pin.file


def _dated(pin: Pin, dates: list[Pin], resting: set[str]) -> Pin:
    if pin.kind != "version" or not (pin.date_variable or pin.date_suffix):
        return pin
    if pin.file in resting and not pin.date_suffix:
        return pin
    if found := dates_of(pin, dates):
        return replace(pin, version=f"{pin.version}.dev{day(found[0])}")
    obstacle = "its nightly date is not a constant, so set the version and the date by hand"
    return replace(pin, version=f"{series(pin.version)}.*", obstacle=obstacle)


def _owned(date: Pin, users: list[Pin], dates: list[Pin], torch_files: set[str]) -> Pin:
    """A date that several packages share is torch's."""
    packages = sorted({user.package for user in users if date in dates_of(user, dates)})
    if packages:
        return replace(date, package=packages[0])
    package = date.package or ("torch" if is_any_nightly(date.variable) and date.file in torch_files else "")
    if date.live:
        return replace(date, package=package, role="unused", note="no version appends it")
    return replace(date, package=package)
