"""The abi check: whether each library that links to torch would load with this cell's torch."""

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pinbump.checks import binaries
from pinbump.checks.binaries import LIBRARY_NAME, Needs, UnreadableLibrary
from pinbump.checks.packages import Package
from pinbump.checks.sources import PROJECT, advisory_of
from pinbump.model.outcomes import Advisory, Outcome, TestResult
from pinbump.model.results import own_failure
from pinbump.pins.files import covers
from pinbump.util.text import count

_SYSTEM_LIBRARY = re.compile(r"(lib(c|m|dl|rt|util|pthread|gcc_s|gomp|stdc\+\+|python[\d.]+)\.so|ld-linux)")
_PYTHONS_SYMBOL = re.compile(r"_?Py[A-Z_]")
_MOST_SYMBOLS = 30


@dataclass(frozen=True)
class Library:
    name: str  # its path from site-packages, or from the project's folder
    path: Path
    package: Package | None = None  # None for one that was built in the project's folder

    @property
    def owner(self) -> str:
        return self.package.name if self.package else PROJECT


def find_libraries(packages: Mapping[str, Package], folder: Path, ignore: tuple[str, ...]) -> list[Library]:
    libraries = []
    for package in packages.values():
        names = filter(LIBRARY_NAME.search, package.files)
        libraries += [Library(name, package.site / name, package) for name in names]
    libraries += [Library(name, folder / name) for name in _built_in(folder) if not covers(ignore, name)]
    return [library for library in libraries if library.path.is_file()]


def _built_in(root: Path) -> Iterator[str]:
    """Build outputs are what git ignores, so the project's own list of files will not do."""
    for folder, children, names in os.walk(root):
        here = Path(folder)
        # Environments and caches mark themselves.
        if here != root and {"pyvenv.cfg", "CACHEDIR.TAG", "conda-meta"} & {*names, *children}:
            children.clear()
            continue
        children[:] = sorted(
            name for name in children if name[0] != "." and name not in ("node_modules", "site-packages")
        )
        for name in sorted(filter(LIBRARY_NAME.search, names)):
            if not (here / name).is_symlink():
                yield (here / name).relative_to(root).as_posix()


class Linker:
    """Looks for symbols as the loader does: in torch, which is loaded first, and in what a library names."""

    def __init__(self, libraries: list[Library], torch: Package) -> None:
        self._torch = torch
        self._torchs = [library.path for library in libraries if library.package is torch]
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        for library in libraries:
            self._by_name[library.path.name].append(library.path)

    def examine(self, library: Library, needs: Needs) -> TestResult:
        named, absent = self._closure(needs.libraries)
        missing = {symbol for symbol in needs.symbols if not _PYTHONS_SYMBOL.match(symbol)}
        for thorough in (False, True):
            for path in dict.fromkeys([*self._torchs, *named]):
                with contextlib.suppress(UnreadableLibrary):
                    missing -= binaries.provided_by(path, missing, thorough=thorough) if missing else set()

        advisory = None if library.package else advisory_of(library.name)
        of_torch = [
            *filter(binaries.is_torch_library, absent),
            *sorted(filter(binaries.is_torch_symbol, missing)),
        ]
        if of_torch:
            return self._result(library, Outcome.FAILED, of_torch, advisory)
        # The machine may have these, so they count only if the baseline's environment held them.
        if absent:
            return self._result(library, Outcome.PASSED, absent, Advisory.LIKELY)
        if missing:
            return self._result(library, Outcome.PASSED, sorted(missing), advisory)
        return TestResult(library.owner, library.name, Outcome.PASSED)

    def _closure(self, needed: tuple[str, ...]) -> tuple[list[Path], list[str]]:
        """The libraries that these lead to, and those of `needed` that the environment lacks."""
        names, paths = list(needed), []
        for name in names:  # the list grows
            for path in self._by_name.get(name, ()):
                paths.append(path)
                if path not in self._torchs:
                    with contextlib.suppress(UnreadableLibrary):
                        names += [each for each in binaries.libraries_needed_by(path) if each not in names]
        return paths, [
            name for name in needed if name not in self._by_name and not _SYSTEM_LIBRARY.match(name)
        ]

    def _result(
        self, library: Library, outcome: Outcome, lacking: list[str], advisory: Advisory | None
    ) -> TestResult:
        shown = [binaries.demangled(each) for each in lacking[:_MOST_SYMBOLS]]
        more = f" and {len(lacking) - 1:,} more" if len(lacking) > 1 else ""
        message = (
            f"{library.path.name} of {_owner_in_words(library)} needs {shown[0]}{more}, which is missing"
        )
        lines = [
            f"{library.name} cannot find {count(len(lacking), 'name')}:",
            *(f"  {each}" for each in shown),
        ]
        remedy = f"Rebuild it against torch {self._torch.version}"
        if library.package:
            remedy += f", or install a release of {library.owner} that was built for that torch"
        failure = own_failure(message, "\n".join([*lines, f"{remedy}."]))
        return TestResult(library.owner, library.name, outcome, (failure,), advisory=advisory)


def _owner_in_words(library: Library) -> str:
    return f"{library.package.name} {library.package.version}" if library.package else "the project"


def judge_libraries(libraries: list[Library], torch: Package) -> tuple[list[TestResult], dict[str, str]]:
    """A result for each library that links to torch, and the reason for each that could not be read."""
    linker = Linker(libraries, torch)
    results, unread = [], {}
    for library in libraries:
        if library.package is torch:
            continue
        try:
            needs = binaries.needs_of(library.path)
        except UnreadableLibrary as error:
            unread[library.name] = str(error)
            continue
        if needs:
            results.append(linker.examine(library, needs))
    return results, unread
