"""Stops a Python from changing the user's folders by their absolute paths, where no overlay covers them."""

from __future__ import annotations

import errno
import itertools
import os
import sys

from pinbump_start import after_import, note

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_WRITES = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC
# For each audit event, the places of the arguments that it changes.
_CHANGES_CONTENTS = dict.fromkeys(("open", "os.truncate", "os.chmod", "os.chown", "os.utime"), (0,))
_CHANGES_NAME = dict.fromkeys(("os.remove", "os.rmdir", "os.mkdir", "shutil.rmtree"), (0,))
_CHANGES_NAME.update({"os.link": (1,), "os.symlink": (1,)})
_EVENTS: dict[str, tuple[int, ...]] = {**_CHANGES_CONTENTS, **_CHANGES_NAME, "os.rename": (0, 1)}


def _harms_older_data(event: str, path: str, began: float) -> bool:
    """Hidden folders are programs' own, and an empty file, such as a lock, has nothing to lose."""
    if f"{os.sep}." in path or event in ("os.mkdir", "os.link", "os.symlink"):
        return False
    inside = os.walk(path) if event in ("shutil.rmtree", "os.rename") else ()
    paths = itertools.chain(
        [path], (f"{folder}{os.sep}{name}" for folder, _, names in inside for name in names)
    )
    files = (os.lstat(each) for each in paths if os.path.isfile(each))
    return any(each.st_size and each.st_mtime < began for each in files)


def start(told: str) -> None:
    """`told` has a line for the folder of notes, one for the time when the run began, and one for each path.

    That starts with + if the path may change, - if not, ~ if only what is newer than the run may,
    and = if the fence lets nothing be added to it.
    """
    notes, began, *lines = told.split("\n")
    lines.sort(key=len, reverse=True)  # the innermost decides
    rules = [(os.path.normcase(line[1:]) + os.sep, line[0]) for line in lines if line[0] != "="]
    closed = {line[1:] for line in lines if line[0] == "="}

    def check(event: str, path: str) -> None:
        folder, name = os.path.split(path.rstrip(os.sep)) if event not in _CHANGES_CONTENTS else (path, "")
        real = os.path.normpath(os.path.join(os.path.realpath(folder), name))  # noqa: PTH118
        spelt = os.path.normcase(real) + os.sep
        is_added = os.path.dirname(real) in closed and not os.path.exists(real)  # noqa: PTH120
        sign = next((sign for top, sign in rules if spelt.startswith(top)), "")
        if (sign == "~" and _harms_older_data(event, real, float(began))) or (is_added and sign != "+"):
            sign = "-"
        if sign == "-" and not (event == "os.mkdir" and os.path.isdir(real)):  # noqa: PTH112
            if "__pycache__" not in real:
                note(notes, real)
            raise PermissionError(errno.EACCES, "pinbump keeps this from being changed", real)

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS or (event == "open" and not arguments[2] & _WRITES):
            return
        # As within rmtree, a name may be one in an open folder.
        is_in_open_folder = event in ("os.remove", "os.rmdir") and arguments[1] not in (None, -1)
        for place in () if is_in_open_folder else _EVENTS[event]:
            if not isinstance(arguments[place], int):
                check(event, os.fsdecode(arguments[place]))

    def guard_saving(serialization: Any) -> None:
        """torch.save opens its file in C++, which raises no event."""
        writer = serialization._open_zipfile_writer_file
        begin = writer.__init__

        def begin_if_allowed(self: Any, name: Any) -> None:
            check("open", os.fsdecode(name))
            begin(self, name)

        writer.__init__ = begin_if_allowed

    sys.addaudithook(on_event)
    after_import("torch.serialization", guard_saving)
