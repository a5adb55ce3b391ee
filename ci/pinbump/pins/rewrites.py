"""Changes to whole files: shown as a diff, and written to all of the files or to none."""

import difflib
import os
import re
import shutil
import stat
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pinbump.util import storage
from pinbump.util.decoding import decode, detect_encoding
from pinbump.util.errors import PinbumpError


@dataclass(frozen=True)
class Contents:
    """What git would keep of a file."""

    data: bytes  # of a link, its target
    is_executable: bool = False
    is_link: bool = False


def read_contents(path: Path) -> Contents | None:
    if path.is_symlink():
        return Contents(os.fsencode(path.readlink()), is_link=True)
    if not path.is_file():
        return None
    return Contents(path.read_bytes(), bool(path.stat().st_mode & stat.S_IXUSR))


@dataclass(frozen=True)
class Rewrite:
    file: str  # from the project's folder
    before: Contents | None  # None for a new file
    after: Contents | None  # None for one that is removed


def diff_of(rewrites: Iterable[Rewrite], context: int = 3) -> str:
    """A unified diff, which `git apply` takes for UTF-8 files. Pass it through `printable` to show it."""
    text = ""
    for rewrite in rewrites:
        for line in _diff_lines(rewrite, context):
            text += line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
    return text


def _diff_lines(rewrite: Rewrite, context: int) -> Iterator[str]:
    tab = "\t" if " " in rewrite.file else ""  # how patch and git tell where such a name ends
    old_name = f"a/{rewrite.file}{tab}" if rewrite.before else "/dev/null"
    new_name = f"b/{rewrite.file}{tab}" if rewrite.after else "/dev/null"
    old, new = _lines(rewrite.before), _lines(rewrite.after)
    if old is None or new is None or old == new:  # binary, empty, or changed only in its mode
        yield f"Files {old_name} and {new_name} differ\n"
    else:
        yield from difflib.unified_diff(old, new, old_name, new_name, n=context)


def _lines(contents: Contents | None) -> list[str] | None:
    """None for a binary file."""
    data = contents.data if contents else b""
    is_utf8 = detect_encoding(data).name == "utf-8"
    text = data.decode(errors="replace") if is_utf8 else decode(data)  # git needs UTF-8's mark
    return None if "\0" in text else re.findall(r"[^\n]*\n|[^\n]+", text)


def write_all(root: Path, rewrites: Sequence[Rewrite]) -> None:
    """Write every file or none. Raises PinbumpError if one has changed meanwhile or cannot be written."""
    token = uuid.uuid4().hex[:8]
    swaps = [_Swap(root, rewrite, f".pinbump-{token}-{n}") for n, rewrite in enumerate(rewrites)]
    done = False
    try:
        for swap in swaps:
            swap.prepare()
        for swap in swaps:
            swap.commit()
        done = True
    except BaseException as error:
        stuck = [each for each in swaps if not each.undo()]
        if stuck:
            kept = "; ".join(f"{each.path} from {each.backup.name}" for each in stuck)
            swaps = [each for each in swaps if each not in stuck]
            raise PinbumpError(
                f"the bump failed ({error}) and could not be undone. Restore {kept}."
            ) from error
        if isinstance(error, OSError):
            raise PinbumpError(
                f"{swap.path} cannot be written: {error.strerror}. No file was changed."
            ) from error
        raise
    finally:
        for each in reversed(swaps):
            each.clean_up(keep_folders=done)


class _Swap:
    """One file's change. Both versions are written first, so that the rest needs no room on the disk."""

    def __init__(self, root: Path, rewrite: Rewrite, name: str) -> None:
        self.path = root / rewrite.file
        self.backup = self.path.with_name(f"{name}.old")
        self._new = self.path.with_name(f"{name}.new")
        self._rewrite = rewrite
        self._new_folders: list[Path] = []
        self._started = False

    def prepare(self) -> None:
        before, after = self._rewrite.before, self._rewrite.after
        self._check_unchanged()
        self._new_folders = [folder for folder in self.path.parents if not folder.exists()]
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if before:
            shutil.copy2(self.path, self.backup, follow_symlinks=False)
        if after and after.is_link:
            self._new.symlink_to(os.fsdecode(after.data))
        elif after:
            self._write(after, like_original=bool(before and not before.is_link))

    def _write(self, contents: Contents, *, like_original: bool) -> None:
        with self._new.open("xb") as stream:
            if like_original:
                shutil.copymode(self.path, self._new)
            stream.write(contents.data)
            stream.flush()
            os.fsync(stream.fileno())
        mode = stat.S_IMODE(self._new.stat().st_mode)
        if contents.is_executable != bool(mode & stat.S_IXUSR):
            self._new.chmod(mode | 0o111 if contents.is_executable else mode & ~0o111)
        if like_original and hasattr(os, "chown"):
            original = self.path.stat()
            with suppress(PermissionError):  # only root can, and root in a container is who needs to
                os.chown(self._new, original.st_uid, original.st_gid)

    def _check_unchanged(self) -> None:
        if read_contents(self.path) != self._rewrite.before:
            raise PinbumpError(
                f"{self._rewrite.file} has changed since it was scanned. Nothing was written; run again."
            )

    def commit(self) -> None:
        self._check_unchanged()  # again, since syncing the other files to the disk takes a while
        self._started = True  # before the rename, so that an interrupt just after it is undone too
        if self._rewrite.after:
            self._new.replace(self.path)
        else:
            self.path.unlink()

    def undo(self) -> bool:
        try:
            if not self._started or read_contents(self.path) == self._rewrite.before:
                return True
            if self._rewrite.before:
                self.backup.replace(self.path)
            else:
                self.path.unlink()
        except OSError:
            return False
        return True

    def clean_up(self, *, keep_folders: bool) -> None:
        for leftover in (self._new, self.backup):
            with suppress(OSError):
                storage.remove(leftover)
        if not keep_folders:
            for folder in self._new_folders:
                with suppress(OSError):
                    folder.rmdir()
