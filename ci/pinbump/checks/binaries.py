"""What a shared library needs and provides. Only ELF is read."""

import contextlib
import ctypes
import re
import struct
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerSymSection
from elftools.elf.hash import GNUHashSection
from elftools.elf.sections import SymbolTableSection

_TORCH_LIBRARY = re.compile(r"lib(torch(_(cpu|cuda|hip|xpu|python)\w*)?|c10(_\w+)?|caffe2\w*|shm)\.so")
# A function, variable, vtable or type in one of torch's namespaces, a function of its C interfaces,
# or a member of the caster that pybind11 has for one of its types.
_TORCH_SYMBOL = (
    r"_Z(?:T[VIST]|G[VR]Z?|T[HW]|Z)?NK?[RO]?(?:2at|3c10|4c10d|5torch|6caffe2)\d|(?:aoti_)?torch_[a-z]"
    r"|THP[A-Z]|_ZNK?8pybind116detail11type_casterI\w{0,40}?N(?:2at|3c10|5torch)\d"
)
_TORCH_SYMBOL_IN_TABLE = re.compile(rf"\0(?:{_TORCH_SYMBOL})".encode())
_PYTHONS_SYMBOL = re.compile(r"_?Py[A-Z_]")
_RUNTIMES = ("libc.so.6", "libm.so.6", "libstdc++.so.6", "libgomp.so.1")


class UnreadableLibrary(Exception):
    pass


@dataclass(frozen=True)
class Needs:
    libraries: tuple[str, ...]
    symbols: tuple[str, ...]  # without weak ones, and those tied to a version of a system library


def is_torch_library(name: str) -> bool:
    return bool(_TORCH_LIBRARY.match(name))


def is_torch_symbol(symbol: str) -> bool:
    return bool(re.match(_TORCH_SYMBOL, symbol))


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[ELFFile]:
    try:
        with path.open("rb") as stream:
            if stream.read(4) != b"\x7fELF":
                raise UnreadableLibrary("only ELF libraries are read")
            yield ELFFile(stream)
    except (ELFError, OSError, ValueError, OverflowError, AssertionError, struct.error) as error:
        raise UnreadableLibrary("it is damaged") from error


def _needed_libraries(elf: ELFFile) -> tuple[str, ...]:
    section = elf.get_section_by_name(".dynamic")
    if not isinstance(section, DynamicSection):
        return ()
    return tuple(str(vars(tag)["needed"]) for tag in section.iter_tags("DT_NEEDED"))


def _names_table(elf: ELFFile) -> bytes:
    section = elf.get_section_by_name(".dynstr")
    return section.data() if section else b""


def libraries_needed_by(path: Path) -> tuple[str, ...]:
    with _opened(path) as elf:
        return _needed_libraries(elf)


def needs_of(path: Path, torchs: Collection[str]) -> Needs | None:
    """None if the library has nothing to do with torch. Reading symbols is slow, so that is asked first.

    `torchs` are the names of this torch's libraries.
    """
    with _opened(path) as elf:
        libraries = _needed_libraries(elf)
        linked = any(name in torchs or is_torch_library(name) for name in libraries)
        table = elf.get_section_by_name(".dynsym")
        if not isinstance(table, SymbolTableSection):
            return None
        if not linked and not _TORCH_SYMBOL_IN_TABLE.search(_names_table(elf)):
            return None
        versions = elf.get_section_by_name(".gnu.version")
        symbols = []
        for index, symbol in enumerate(table.iter_symbols()):
            if symbol["st_shndx"] != "SHN_UNDEF" or symbol["st_info"]["bind"] != "STB_GLOBAL":
                continue
            # The two indexes that mean "no version" have names, and the others are numbers.
            has_version = isinstance(versions, GNUVerSymSection) and isinstance(
                versions.get_symbol(index)["ndx"], int
            )
            if not has_version or is_torch_symbol(symbol.name):
                symbols.append(symbol.name)
    return Needs(libraries, tuple(symbols)) if linked or any(map(is_torch_symbol, symbols)) else None


def provided_by(path: Path, wanted: Collection[str], *, thorough: bool) -> set[str]:
    """Those of the symbols that the library defines.

    The hash table answers at once, but pyelftools can lose its place in it, and not every library has one.
    """
    with _opened(path) as elf:
        hashes, table = elf.get_section_by_name(".gnu.hash"), elf.get_section_by_name(".dynsym")
        if not isinstance(table, SymbolTableSection):
            return set()
        if thorough:
            names = _names_table(elf)
            if not any(f"{symbol}\0".encode() in names for symbol in wanted):
                return set()
            found = [symbol for symbol in table.iter_symbols() if symbol.name in wanted]
        elif isinstance(hashes, GNUHashSection):
            found = list(filter(None, map(hashes.get_symbol, wanted)))
        else:
            return set()
        return {symbol.name for symbol in found if symbol["st_shndx"] != "SHN_UNDEF"}


def provided_by_system(wanted: Collection[str]) -> set[str]:
    """Those that Python or a compiler's runtime defines. torch exports some of the latter by chance."""
    provided = set(filter(_PYTHONS_SYMBOL.match, wanted))
    for name in _RUNTIMES:
        with contextlib.suppress(OSError):
            runtime = ctypes.CDLL(name)
            provided.update(symbol for symbol in wanted if hasattr(runtime, symbol))
    return provided


def demangled(symbol: str) -> str:
    import cxxfilt  # it searches for the C++ runtime when it is imported

    try:
        return str(cxxfilt.demangle(symbol))
    except cxxfilt.Error:
        return symbol
