"""Edits to files: shown as a diff, and written to all of the files or to none."""

import difflib
import os
import re
import shutil
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pinbump.pins.text_file import TextFile
from pinbump.util.errors import PinbumpError


@dataclass(frozen=True)
class Change:
    package: str
    file: str
    line: int
    old: str
    new: str
    start: int


@dataclass(frozen=True)
class LeftAlone:
    package: str
    file: str
    line: int
    reason: str


@dataclass(frozen=True)
class Edits:
    root: Path
    changes: tuple[Change, ...]
    left_alone: tuple[LeftAlone, ...]
    sources: Mapping[str, TextFile] = field(repr=False)

    @property
    def files(self) -> list[str]:
        return sorted({change.file for change in self.changes})

    def new_text(self, file: str) -> str:
        text = self.sources[file].text
        for change in sorted(
            (c for c in self.changes if c.file == file), key=lambda c: (-c.start, -len(c.old))
        ):
            text = text[: change.start] + change.new + text[change.start + len(change.old) :]
        return text

    def diff(self) -> str:
        """A unified diff, which `git apply` takes for UTF-8 files. Pass it through `printable` to show it."""
        lines: list[str] = []
        for file in self.files:
            source = self.sources[file]
            mark = "\ufeff" if source.encoding.mark and source.encoding.name == "utf-8" else ""
            old, new = (
                re.findall(r"[^\n]*\n|[^\n]+", mark + text) for text in (source.text, self.new_text(file))
            )
            tab = "\t" if " " in file else ""  # how patch and git tell where such a name ends
            lines += difflib.unified_diff(old, new, f"a/{file}{tab}", f"b/{file}{tab}")
        text = "".join(
            line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
        )
        return text.encode(errors="replace").decode()


def apply(edits: Edits) -> None:
    """Write every file or none. Raises PinbumpError if one changed since the scan or cannot be written."""
    token = uuid.uuid4().hex[:8]
    paths = {file: edits.root / file for file in edits.files}
    staged = {path: path.with_name(f".pinbump-{token}-{n}.new") for n, path in enumerate(paths.values())}
    # Copies are made first so that undoing needs only renames, which a full disk still allows.
    backups = {path: new.with_suffix(".old") for path, new in staged.items()}
    replaced: list[Path] = []
    try:
        for file, path in paths.items():
            source = edits.sources[file]
            if path.is_symlink() or not path.is_file() or path.read_bytes() != source.encode(source.text):
                raise PinbumpError(
                    f"{file} has changed since it was scanned. Nothing was written; run again."
                )
            shutil.copy2(path, backups[path])
            _write_like(path, staged[path], source.encode(edits.new_text(file)))
        for path, new in staged.items():
            replaced.append(path)  # before the rename, so that an interrupt just after it is undone too
            new.replace(path)
    except BaseException as error:
        stuck = [path for path in replaced if not staged[path].exists() and not _restore(backups[path], path)]
        if stuck:
            kept = "; ".join(f"{path} from {backups.pop(path).name}" for path in stuck)
            raise PinbumpError(
                f"the bump failed ({error}) and could not be undone. Restore {kept}."
            ) from error
        if isinstance(error, OSError):
            raise PinbumpError(f"{path} cannot be written: {error.strerror}. No file was changed.") from error
        raise
    finally:
        for leftover in (*staged.values(), *backups.values()):
            _remove(leftover)


def _write_like(original: Path, new: Path, data: bytes) -> None:
    with new.open("xb") as stream:
        shutil.copymode(original, new)
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())
    before, after = original.stat(), new.stat()
    if hasattr(os, "chown") and (before.st_uid, before.st_gid) != (after.st_uid, after.st_gid):
        with suppress(PermissionError):  # only root can, and root in a container is who needs to
            os.chown(new, before.st_uid, before.st_gid)


def _restore(backup: Path, path: Path) -> bool:
    try:
        backup.replace(path)
    except OSError:
        return False
    return True


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.chmod(0o600)  # Windows does not delete a read-only file
        path.unlink()
