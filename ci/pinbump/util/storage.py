"""Files that are either whole or absent, and the versioned JSON that pinbump keeps."""

import contextlib
import hashlib
import json
import os
import shutil
import stat
import sys
import tempfile
import uuid
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import platformdirs
from reflink_copy import reflink, reflink_or_copy

from pinbump.util import secrets
from pinbump.util.errors import Exit, PinbumpError

if TYPE_CHECKING:
    import pydantic

FORMAT = 1
T = TypeVar("T")


class UnreadableFile(PinbumpError):
    """A stored file is damaged, or is in a format that this version does not know."""


class NewerFormat(UnreadableFile):
    status = Exit.BAD_INPUT


def cache_folder() -> Path:
    given = os.environ.get("PINBUMP_CACHE_DIR")
    if given:
        return Path(given).absolute()
    return platformdirs.user_cache_path("pinbump", appauthor=False, opinion=False)  # short, on Windows


def private_folder(path: Path) -> Path:
    """Make a folder that only this user can enter, for copies of files that others may not read."""
    path.mkdir(parents=True, exist_ok=True)
    path.chmod(stat.S_IRWXU)
    return path


def copy_file(source: str | Path, target: Path) -> None:
    """Copy with the mode and times, to a path that does not exist. It is a clone where the disk has them."""
    reflink_or_copy(source, target)
    shutil.copystat(source, target)


def can_clone(source: Path, target: Path) -> bool:
    """Whether files of one folder can be copied into the other in no time and no space."""
    target.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=target) as scratch:
        Path(scratch, "file").write_bytes(b"x")
        reflink(Path(scratch, "file"), Path(scratch, "clone"))
        return source.stat().st_dev == target.stat().st_dev
    return False


def alias_of(folder: Path) -> Path:
    """Where a link to a folder stands, for tools that cannot take the folder's own path."""
    return Path(tempfile.gettempdir(), f"pinbump-link-{short_hash(str(folder))}")


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def write_text(path: Path, text: str) -> None:
    """Write a file of pinbump's own, with no secret in it."""
    write_verbatim(path, secrets.mask_json(text) if path.suffix == ".json" else secrets.mask_document(text))


def write_verbatim(path: Path, text: str) -> None:
    """Write what must stay exactly as it is: a file of the project, or a list of its files."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        partial.write_bytes(text.encode("utf-8", "replace"))
        partial.replace(path)
    except OSError as error:  # a full disk's error names no file
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def remove(path: Path) -> None:
    """Remove a file, a link or a whole folder, as far as that can be done. No link is followed."""
    with contextlib.suppress(OSError):
        path.unlink()
    shutil.rmtree(path, ignore_errors=True)
    if os.path.lexists(path):
        # Windows refuses to remove read-only files, such as git's. Elsewhere a read-only folder refuses.
        _make_writable(path)
        with contextlib.suppress(OSError):
            path.unlink()
        shutil.rmtree(path, ignore_errors=True)


def _make_writable(path: Path) -> None:
    with contextlib.suppress(OSError):
        if is_link(path):
            return
        if path.is_dir():
            path.chmod(stat.S_IRWXU)
            for child in path.iterdir():
                _make_writable(child)
        elif sys.platform == "win32":
            path.chmod(stat.S_IWRITE)


def link(path: Path, target: str | Path) -> None:
    """Make a symbolic link. Windows grants few users that, and the rest get the nearest thing."""
    real = path.parent / target
    try:
        path.symlink_to(target, target_is_directory=os.path.isdir(real))  # noqa: PTH112
    except OSError:
        if sys.platform != "win32":
            raise
        import _winapi

        if real.is_dir():
            _winapi.CreateJunction(str(real.resolve()), str(path))
        elif real.drive == path.drive:
            path.hardlink_to(real)
        else:
            shutil.copy2(real, path)


def is_link(path: str | Path) -> bool:
    """A symbolic link, or a junction of Windows."""
    try:
        status = os.lstat(path)
    except OSError:
        return False
    if sys.platform == "win32" and status.st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT:
        return True
    return stat.S_ISLNK(status.st_mode)


@cache
def _adapter(kind: Any) -> "pydantic.TypeAdapter[Any]":
    import pydantic  # slow to import, and listing nox's sessions needs none of it

    return pydantic.TypeAdapter(kind)


def format_of(kind: type) -> int:
    """A stored class starts at format 1, and lists one function in MIGRATIONS for each later format."""
    return FORMAT + len(getattr(kind, "MIGRATIONS", ()))


def to_json(value: object, *, compact: bool = False) -> str:
    """A dataclass as a JSON object that leads with its format number."""
    fields = _fields_of(value, compact=compact)
    document = json.dumps({"format": format_of(type(value)), **fields}, indent=None if compact else 1)
    return secrets.mask_json(document + "\n")


@dataclass(frozen=True)
class Cached(Generic[T]):
    """A file that keeps one value, for as long as the fingerprint of all that went into it is `key`."""

    path: Path
    key: str
    kind: type[T]

    def read(self) -> T | None:
        """None if the value was never kept, is out of date or is damaged."""
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
            stored = json.loads(self.path.read_bytes())[self.key]
            return cast(T, _adapter(cast(type, self.kind)).validate_python(stored))
        return None

    def write(self, value: T) -> T:
        write_text(self.path, json.dumps({self.key: value}, default=_fields_of, separators=(",", ":")))
        return value


def _fields_of(value: object, *, compact: bool = True) -> Any:
    return _adapter(cast(type, type(value))).dump_python(value, mode="json", exclude_defaults=compact)


def from_plain(fields: object, kind: type[T]) -> T:
    """A dataclass from what JSON gave for it."""
    return cast(T, _adapter(cast(type, kind)).validate_python(fields))


def read_json(path: Path, kind: type[T]) -> T:
    import pydantic

    try:
        fields = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise UnreadableFile(f"{path} cannot be read: {error}") from error
    found = fields.get("format") if isinstance(fields, dict) else None
    if type(found) is not int:
        raise UnreadableFile(f"{path} has no `format` number, so pinbump did not write it")
    if found > (newest := format_of(kind)):
        raise NewerFormat(f"{path} is in format {found}; this pinbump reads up to {newest}. Upgrade pinbump")
    if getattr(kind, "NEEDS_SECRETS", False):
        fields = secrets.in_strings(fields, secrets.with_values)
    try:
        for migrate in getattr(kind, "MIGRATIONS", ())[found - 1 :]:
            migrate(fields)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise UnreadableFile(f"{path} is damaged: it is not as format {found} has it ({error!r})") from error
    try:
        return cast(T, _adapter(cast(type, kind)).validate_python(fields))
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise UnreadableFile(
            f"{path} is damaged at {'.'.join(map(str, first['loc']))}: {first['msg']}"
        ) from error
