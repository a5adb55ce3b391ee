"""Reads which `aoti_torch_*` functions a compiled model needs, and which a runtime provides."""

from __future__ import annotations

import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

_HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh")
# Mach-O puts an underscore before a name, and ELF may put a version after it.
_NM_LINE = re.compile(r"^_?(aoti_torch_\w+)(?:@\S+)? (\w)", re.MULTILINE)
_NOT_CODE = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
# A type comes before the name in a declaration. A call has punctuation or a keyword there.
_DECLARATION = re.compile(r"\b(?!(?:return|else|do)\b)\w+[\s*]+(aoti_torch_\w+)\s*\(")


class SymbolError(Exception):
    """A library or header could not be read."""


def can_read_libraries() -> bool:
    return shutil.which("nm") is not None


def needed_by(library: Path) -> set[str]:
    return {name for name, kind in _symbol_table(library) if kind == "U"}


def provided_by(sources: Iterable[Path]) -> set[str]:
    """Everything that these libraries define, and these headers or folders of headers declare."""
    return {name for source in sources for name in _provided_by(source)}


def require(needed: set[str], sources: Iterable[Path]) -> None:
    # Every compiled model needs some, so an empty set means that they could not be read.
    if not needed:
        raise SymbolError("found no aoti_torch_* symbol in the package, so its shims cannot be checked")
    if missing := needed - provided_by(sources):
        raise AssertionError(f"the runtime lacks these shims: {', '.join(sorted(missing))}")


def _provided_by(source: Path) -> set[str]:
    if source.is_dir():
        headers = [path for path in source.rglob("*") if path.suffix in _HEADER_SUFFIXES and path.is_file()]
        if not headers:
            raise SymbolError(f"the shims folder {source.name} holds no headers; name a library by its file")
        return provided_by(headers)
    if not source.exists():
        raise SymbolError(f"the shims path {source.name} does not exist")
    if source.suffix in _HEADER_SUFFIXES:
        code = _NOT_CODE.sub(" ", source.read_text(encoding="utf-8", errors="replace"))
        return set(_DECLARATION.findall(code))
    return {name for name, kind in _symbol_table(source) if kind in "TWi"}


def _symbol_table(library: Path) -> list[tuple[str, str]]:
    """Each external shim symbol, with nm's letter for its kind."""
    if not can_read_libraries():
        raise SymbolError(f"reading the symbols of {library.name} needs nm: install binutils")
    command = ["nm", "-P", "-g", *(["-D"] if _is_shared_elf(library) else []), str(library)]
    listing = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if listing.returncode:
        raise SymbolError(f"{library.name} is not a header, and nm cannot read it: {listing.stderr.strip()}")
    return _NM_LINE.findall(listing.stdout)


def _is_shared_elf(library: Path) -> bool:
    # Only its dynamic table says what such a file exports, and only that survives stripping.
    with library.open("rb") as file:
        header = file.read(18)
    return header.startswith(b"\x7fELF") and header[16:] in (b"\x03\x00", b"\x00\x03")
