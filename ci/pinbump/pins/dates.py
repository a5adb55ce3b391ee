"""Joining a nightly's version to its date, when the two are kept apart."""

from dataclasses import replace

from pinbump.pins.mentions import Mention, series
from pinbump.pins.names import is_any_nightly


def join_dates(mentions: list[Mention]) -> list[Mention]:
    dates = [mention for mention in mentions if mention.kind == "date" and mention.live]
    references = [mention for mention in mentions if mention.kind == "reference"]
    # Beside CHANNEL = "test", the code keeps the date but does not append it.
    resting = {
        mention.file
        for mention in mentions
        if mention.kind == "channel" and mention.live and mention.value != "nightly"
    }
    joined = [_dated(_as_read(mention, references, dates), dates, resting) for mention in mentions]
    users = [mention for mention in joined if mention.date_variable and mention.live]
    torch_files = {mention.file for mention in mentions if mention.package == "torch"}
    owned = (
        _owned(mention, users, dates, torch_files) if mention.kind == "date" else mention
        for mention in joined
    )
    return [mention for mention in owned if mention.package or mention.kind != "date"]


def dates_of(mention: Mention, dates: list[Mention]) -> list[Mention]:
    """The definitions of the date that a mention appends: those of its own file, or else any."""
    named = [date for date in dates if mention.date_variable and date.variable == mention.date_variable]
    return [date for date in named if date.file == mention.file] or named


def day(date: Mention) -> str:
    return date.value[-8:]


def _as_read(mention: Mention, references: list[Mention], dates: list[Mention]) -> Mention:
    """A constant means what the requirements that read it make of it."""
    if (
        not (mention.live and mention.kind == "version" and mention.variable)
        or mention.date_suffix
        or mention.is_nightly
    ):
        return mention
    readers = [reference for reference in references if reference.variable == mention.variable]
    if readers := [reader for reader in readers if reader.file == mention.file] or readers:
        return replace(mention, date_variable=next((r.date_variable for r in readers if r.date_variable), ""))
    if mention.value.count(".") == 1:
        return replace(mention, kind="series", version=f"{mention.value}.*")
    near = [date for date in dates if _home(date) == _home(mention)]
    own = [date for date in near if date.package == mention.package and not is_any_nightly(date.variable)]
    shared = [date for date in near if is_any_nightly(date.variable)]
    return replace(mention, date_variable=(own or shared)[0].variable) if own or shared else mention


def _home(mention: Mention) -> str:
    """Where a version looks for its date: its file, or its folder if each value has a file to itself."""
    return mention.file.rpartition("/")[0] if mention.is_whole_file else mention.file


def _dated(mention: Mention, dates: list[Mention], resting: set[str]) -> Mention:
    if mention.kind != "version" or not (mention.date_variable or mention.date_suffix):
        return mention
    if mention.file in resting and not mention.date_suffix:
        return mention
    if found := dates_of(mention, dates):
        return replace(mention, version=f"{mention.version}.dev{day(found[0])}")
    obstacle = "its nightly date is not a constant, so set the version and the date by hand"
    return replace(mention, version=f"{series(mention.version)}.*", obstacle=obstacle)


def _owned(date: Mention, users: list[Mention], dates: list[Mention], torch_files: set[str]) -> Mention:
    """A date that several packages share is torch's."""
    packages = sorted({user.package for user in users if date in dates_of(user, dates)})
    if packages:
        return replace(date, package=packages[0])
    package = date.package or ("torch" if is_any_nightly(date.variable) and date.file in torch_files else "")
    if date.live:
        return replace(date, package=package, role="unused", note="no version appends it")
    return replace(date, package=package)
