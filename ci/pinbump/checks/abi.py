"""The abi check: whether each library that links to torch would load with this cell's torch."""

import contextlib
import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pinbump.checks import binaries
from pinbump.checks.binaries import Needs, UnreadableLibrary
from pinbump.checks.packages import Package
from pinbump.checks.sources import PROJECT, advisory_of
from pinbump.environment.audit import LIBRARY_NAME
from pinbump.model.outcomes import Advisory, Outcome, TestResult
from pinbump.model.results import own_failure
from pinbump.pins.files import covers
from pinbump.util.text import count
from pinbump.util.walk import is_generated, walk

_SYSTEM_LIBRARY = re.compile(r"(lib(c|m|dl|rt|util|pthread|gcc_s|gomp|stdc\+\+|python[\d.]+)\.so|ld-linux)")
_GLOBAL_LIBRARY = "libtorch_global_deps.so"
_MOST_SYMBOLS = 30


@dataclass(frozen=True)
class Library:
    name: str  # its path from site-packages, or from the project's folder
    path: Path
    package: Package | None = None  # None for one that was built in the project's folder

    @property
    def owner(self) -> str:
        return self.package.name if self.package else PROJECT

    @property
    def users(self) -> tuple[str, ...]:
        """The Python packages that are likely to load it."""
        if self.package:
            folder, _, rest = self.name.partition("/")
            return tuple(dict.fromkeys([*([folder] if rest else []), *self.package.modules]))
        folders = PurePosixPath(self.name).parts[:-1]
        depth = len(folders) - 1
        for index, folder in enumerate(folders):
            if (self.path.parents[depth - index] / "__init__.py").is_file():
                return (folder,)
        return folders[-1:]


def installed_in(packages: Iterable[Package]) -> Iterator[Library]:
    for package in packages:
        for name in filter(LIBRARY_NAME.search, package.files):
            if (package.site / name).is_file():
                yield Library(name, package.site / name, package)


def built_in(root: Path) -> Iterator[Library]:
    """Build outputs are what git ignores, so the project's own list of files will not do."""

    def may_hold_builds(name: str) -> bool:
        folder = root / name
        if folder.is_symlink() or folder.name in ("node_modules", "site-packages"):
            return False
        return not is_generated(folder) or (folder / "CMakeCache.txt").exists()

    for name, entry in walk(root, may_hold_builds):
        if LIBRARY_NAME.search(entry.name) and entry.is_file():
            yield Library(name, root / name)


class Linker:
    """Looks for symbols as the loader does.

    It searches the libraries that one names, and those that they name in turn. Of torch's others,
    only the few that it loads as global are seen.
    """

    def __init__(self, libraries: Sequence[Library], torch: Package) -> None:
        self._torch, self._libraries = torch, libraries
        self._torchs = [library.path for library in libraries if library.package is torch]
        self.torch_names = {path.name for path in self._torchs if not _SYSTEM_LIBRARY.match(path.name)}
        self._needed_by = functools.cache(binaries.libraries_needed_by)
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        for library in libraries:
            self._by_name[library.path.name].append(library.path)

    def examine(self, library: Library, needs: Needs) -> list[TestResult]:
        """What is plainly torch's is one result, and the rest another.

        A library may well lack a CUDA driver in both cells, and that must not hide a symbol of torch.
        """
        named, absent = self._closure(needs.libraries)
        missing = self._unresolved(set(needs.symbols), named)
        if missing:
            missing = self._unresolved(set(missing), self._also_in_scope(library, needs))
        advisory = None if library.package else advisory_of(library.name)
        of_torch = [*filter(binaries.is_torch_library, absent), *filter(binaries.is_torch_symbol, missing)]
        first = self._result(library, library.name, of_torch, advisory)
        if of_torch:
            return [first]
        # The machine that the project runs on may have an absent library, and the symbols in it.
        advisory = Advisory.LIKELY if absent else advisory
        return [first, self._result(library, f"{library.name} (other names)", absent or missing, advisory)]

    def _also_in_scope(self, library: Library, needs: Needs) -> list[Path]:
        """torch's global libraries, and all that comes with a library of the package that loads this one."""
        if not any(map(binaries.is_torch_library, needs.libraries)):
            return self._torchs  # only a program that has linked torch can load it
        names = [_GLOBAL_LIBRARY]
        for other in self._libraries:
            with contextlib.suppress(UnreadableLibrary):
                if other.package is library.package and library.path.name in self._needed_by(other.path):
                    names.append(other.path.name)
        return self._closure(tuple(names))[0]

    def _unresolved(self, symbols: set[str], providers: list[Path]) -> list[str]:
        missing = symbols - binaries.provided_by_system(symbols)
        for thorough in (False, True):
            for path in dict.fromkeys(providers):
                if missing:
                    with contextlib.suppress(UnreadableLibrary):
                        missing -= binaries.provided_by(path, missing, thorough=thorough)
        return sorted(missing)

    def _closure(self, needed: tuple[str, ...]) -> tuple[list[Path], list[str]]:
        """The libraries that these lead to, and those of `needed` that the environment lacks."""
        names, paths = list(needed), []
        for name in names:  # the list grows
            for path in self._by_name.get(name, ()):
                paths.append(path)
                with contextlib.suppress(UnreadableLibrary):
                    names += [each for each in self._needed_by(path) if each not in names]
        absent = [name for name in needed if name not in self._by_name and not _SYSTEM_LIBRARY.match(name)]
        return paths, absent

    def _result(
        self, library: Library, name: str, lacking: list[str], advisory: Advisory | None
    ) -> TestResult:
        if not lacking:
            return TestResult(library.owner, name, Outcome.PASSED)
        owner, remedy = "the project", f"Rebuild it against torch {self._torch.version}"
        if library.package:
            owner = f"{library.package.name} {library.package.version}"
            remedy += f", or install the release of {library.owner} that was built for that torch"
        shown = [f"  {binaries.demangled(each)}" for each in lacking[:_MOST_SYMBOLS]]
        if len(lacking) > len(shown):
            shown.append(f"  and {len(lacking) - len(shown):,} more")
        text = "\n".join([f"{library.name} cannot find {count(len(lacking), 'name')}:", *shown, f"{remedy}."])
        failure = own_failure(f"{library.path.name} of {owner} does not link", text)
        return TestResult(
            library.owner, name, Outcome.FAILED, (failure,), advisory=advisory, explains=library.users
        )


def judge_libraries(
    libraries: Sequence[Library], torch: Package, ignore: tuple[str, ...]
) -> tuple[list[TestResult], dict[str, str]]:
    """Results for each library that links to torch, and the reason for each that could not be read."""
    linker = Linker(libraries, torch)
    results, unread, seen = [], {}, set()
    for library in sorted(libraries, key=lambda each: each.path.is_symlink()):
        if library.package is torch or covers(ignore, library.name) or library.path.resolve() in seen:
            continue
        seen.add(library.path.resolve())  # a project may link to libx.so.1, or to a wheel's library
        try:
            needs = binaries.needs_of(library.path, linker.torch_names)
        except UnreadableLibrary as error:
            unread[library.name] = str(error)
            continue
        if needs:
            results += linker.examine(library, needs)
    return results, unread
