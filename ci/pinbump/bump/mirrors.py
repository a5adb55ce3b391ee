"""The project's files name the public indexes, and its tools may have to use the matrix's mirrors."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pinbump.model.settings import Indexes
from pinbump.util.decoding import detect_encoding
from pinbump.util.text import without_credentials
from pinbump.wheels.access import Access, public_pypi

_PYTORCH = re.compile(r"https?://download[\w-]{0,9}\.pytorch\.org/whl")
_FILE_URL = re.compile(r"""\w+://[^\s"']+/([^/\s"']+\.(?:whl|tar\.gz|zip))""")


def through_mirror(text: str, mirror: str) -> str:
    """`mirror` is `indexes.pytorch`."""
    return text if mirror == Indexes.pytorch else _PYTORCH.sub(lambda _: mirror, text)


@dataclass(frozen=True)
class Mirrors:
    access: Access

    def applied_to(self, text: str) -> str:
        """A lock holds no credentials, so none are written."""
        text = through_mirror(text, without_credentials(self.access.pytorch))
        return text.replace(public_pypi(), without_credentials(self.access.pypi))

    @contextlib.contextmanager
    def written_into(self, files: Iterable[Path], lock: Path) -> Iterator[None]:
        """While a tool updates `lock`, it and these files name the mirrors. Afterwards none of them does."""
        originals = {path: path.read_bytes() for path in {*files, lock} if path.is_file()}
        before = "\n".join(map(_text_of, originals.values()))
        try:
            for path, data in originals.items():
                mirrored = self.applied_to(_text_of(data))
                if path != lock:
                    for url in (self.access.pytorch, self.access.pypi):
                        mirrored = mirrored.replace(without_credentials(url), url)
                _write(path, detect_encoding(data).encode(mirrored))
            yield
            updated = self._taken_out(_text_of(lock.read_bytes()), before)
            originals[lock] = _like(originals[lock], updated)
        finally:
            for path, data in originals.items():
                _write(path, data)

    def _taken_out(self, lock: str, before: str) -> str:
        if self.applied_to(before) == before:
            return lock
        for mirror, public in ((self.access.pytorch, Indexes.pytorch), (self.access.pypi, public_pypi())):
            if without_credentials(mirror) not in before:
                lock = lock.replace(mirror, public).replace(without_credentials(mirror), public)
        # A mirror may keep files anywhere. Those that stay in the lock keep the address that they had.
        addresses: dict[str, set[str]] = {}
        for found in _FILE_URL.finditer(before):
            addresses.setdefault(found[1], set()).add(found[0])

        def as_before(found: re.Match[str]) -> str:
            known = addresses.get(found[1], set())
            return min(known) if len(known) == 1 else found[0]

        return _FILE_URL.sub(as_before, lock)


def _text_of(data: bytes) -> str:
    return detect_encoding(data).decode(data)


def _like(original: bytes, text: str) -> bytes:
    """Tools write LF and UTF-8, whatever the file had."""
    text = text.replace("\r\n", "\n")
    if "\r\n" in _text_of(original):
        text = text.replace("\n", "\r\n")
    return detect_encoding(original).encode(text)


def _write(path: Path, data: bytes) -> None:
    if not path.is_file() or path.read_bytes() != data:
        path.write_bytes(data)
