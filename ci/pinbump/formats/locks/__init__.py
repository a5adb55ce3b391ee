"""The lock formats. To add one, write a module with a LockFormat, and list it in FORMATS."""

from pathlib import Path, PurePath

from pinbump.formats.locks.base import LockFormat
from pinbump.formats.locks.pdm import PdmLock
from pinbump.formats.locks.pixi import PixiLock
from pinbump.formats.locks.poetry import PoetryLock
from pinbump.formats.locks.pylock import StandardLock
from pinbump.formats.locks.uv import UvLock

# Of several locks in one folder, `init` takes the first whose tool the project uses.
FORMATS: tuple[LockFormat, ...] = (PoetryLock(), UvLock(), PdmLock(), StandardLock(), PixiLock())


def format_of(file: str | PurePath) -> LockFormat | None:
    return next((each for each in FORMATS if each.is_named(PurePath(file).name)), None)


def locks_in(folder: Path) -> list[LockFormat]:
    """Those that a cell can be installed from."""
    return [each for each in FORMATS if each.is_installable and (folder / each.name).is_file()]
