"""The user's folders outside the project, such as their home or /data, where a script may save a model."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from pinbump.util.walk import walk

_SYSTEMS = re.compile(
    r"bin|boot|dev|etc|lib.*|lost\+found|nix|proc|run|sbin|snap|sys|tmp|usr|var"
    r"|Applications|Library|System|cores|private|Windows|Program.*|\..*|\$.*"
)


@dataclass(frozen=True)
class OutsideFolders:
    covered: tuple[Path, ...] = ()  # an overlay takes the writes
    watched: tuple[Path, ...] = ()  # Python refuses to change what was there before the run


NONE = OutsideFolders()


def top_folders() -> list[Path]:
    home = Path(os.path.expanduser("~")).resolve()  # noqa: PTH111
    root = Path(home.anchor)
    entries = walk(root, lambda name: False)
    folders = {root / name for name, entry in entries if _is_folder(entry) and not _SYSTEMS.fullmatch(name)}
    if home != root and home.is_dir() and not folders & set(home.parents):  # such as /var/lib/jenkins
        folders.add(home)
    return sorted(folders)


def divided(
    folders: Iterable[Path], own: Sequence[Path], can_cover: Callable[[Path], bool]
) -> OutsideFolders:
    """An overlay would hide the mounts below it, and needs one of pinbump's `own` folders outside it."""
    mounts = {Path(each.mountpoint): each.opts.split(",") for each in psutil.disk_partitions(all=True)}

    def pieces(folder: Path) -> Iterator[tuple[Path, bool]]:
        if folder in own or "ro" in mounts.get(folder, ()):
            return
        holds_own = all(each.is_relative_to(folder) for each in own)
        if not holds_own and not any(folder in each.parents for each in mounts):
            if os.access(folder, os.X_OK):
                yield folder, can_cover(folder)
            return
        for name, entry in walk(folder, lambda name: False):
            if _is_folder(entry):
                yield from pieces(folder / name)
            elif entry.is_file(follow_symlinks=False) and not name.startswith("."):
                yield folder / name, False

    found = [piece for folder in folders for piece in pieces(folder)]
    covered = tuple(path for path, is_covered in found if is_covered)
    return OutsideFolders(covered, tuple(path for path, is_covered in found if not is_covered))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False)
