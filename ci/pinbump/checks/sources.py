"""The Python files that a cell holds, each read once and remembered by its contents."""

import ast
import contextlib
import gc
import hashlib
import json
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import filelock

from pinbump.checks.packages import Package
from pinbump.checks.uses import UseFinder
from pinbump.checks.walker import Use
from pinbump.model.outcomes import Advisory
from pinbump.pins.files import covers
from pinbump.util import storage

PROJECT = "project"
_SHOWCASE = re.compile(r"(^|/)(docs?|examples?|tutorials?|demos?|samples?)/")
_TESTS = re.compile(r"(^|/)(tests?/|test_[^/]*$)")
_DEFINITION = re.compile(rb"def (\w+)")
_TESTS_TORCH = re.compile(rb"version|Version|VERSION|hasattr|find_spec|TORCH_|is_torch|signature")


class Scan(NamedTuple):
    """What one file holds, wherever it is."""

    uses: list[Use]
    methods: dict[str, list[int]]  # as in UseFinder
    defined: list[str]  # the names of its functions and methods
    flags: dict[str, list[str]]  # as HAS_X and has_x(): the names that each tests for, or none for a version
    error: str = ""

    @classmethod
    def failed(cls, error: str) -> "Scan":
        return cls([], {}, [], {}, error)


class SourceFile(NamedTuple):
    path: str  # as in Place
    owner: str  # PROJECT, or an installed package
    advisory: Advisory | None
    scan: Scan


def advisory_of(path: str) -> Advisory | None:
    """For a file of the project."""
    return Advisory.EXAMPLES if _SHOWCASE.search(path) else None


def heading(owner: str, advisory: Advisory | None) -> str:
    """A result's classname. It keeps a name's uses that block apart from those that do not."""
    return advisory.value if owner == PROJECT and advisory else owner


def scan_source(source: bytes, roots: Sequence[str]) -> Scan:
    """`roots` are the top-level modules whose uses are wanted."""
    finder = UseFinder(roots, may_set_flags=bool(_TESTS_TORCH.search(source)))
    try:
        module = ast.parse(source)
        if _imports_any(source, roots):
            finder.read(module)
    except SyntaxError as error:
        return Scan.failed(f"line {error.lineno}: {error.msg}" if error.lineno else error.msg)
    except ValueError as error:
        return Scan.failed(str(error))
    except (RecursionError, MemoryError):
        return Scan.failed("it is nested too deeply")
    defined = sorted({name.decode() for name in _DEFINITION.findall(source)})
    return Scan(list(dict.fromkeys(finder.uses)), finder.methods, defined, finder.flags)


def _imports_any(source: bytes, roots: Sequence[str]) -> bool:
    """A quick test that errs towards yes."""
    present = [re.escape(root) for root in roots if root.encode() in source]
    if not present:
        return False
    return bool(re.search(rf"(?:import|from)[^\n]*?\b(?:{'|'.join(present)})\b".encode(), source))


class Scanner:
    """Keeps the scans that one run asked for. Most files are the same in the next cell and the next run."""

    def __init__(self, roots: Sequence[str], remembered: dict[str, Scan]) -> None:
        self.roots = roots
        self.remembered = remembered
        self.scans: dict[str, Scan] = {}

    def project(self, folder: Path, files: Sequence[str]) -> list[SourceFile]:
        found = []
        for file in files:
            try:
                scan = self._scan((folder / file).read_bytes())
            except FileNotFoundError:  # git lists a file until its removal is staged
                continue
            except OSError as error:
                scan = Scan.failed(error.strerror or "it cannot be read")
            found.append(SourceFile(file, PROJECT, advisory_of(file), scan))
        return found

    def dependencies(self, packages: Sequence[Package], ignore: tuple[str, ...]) -> list[SourceFile]:
        """Call this after `project`: a file that is also the project's is left out."""
        own = set(self.scans)
        found = []
        for package in packages:
            its_own = set(package.modules)
            for file, source in package.python_files():
                if not _imports_any(source, self.roots) or _TESTS.search(file):
                    continue
                if _digest(source) in own or covers(ignore, file):
                    continue
                scan = self._scan(source)
                # A companion's uses of itself say nothing of torch.
                uses = [use for use in scan.uses if use.root not in its_own]
                found.append(SourceFile(file, package.name, Advisory.DEPENDENCIES, scan._replace(uses=uses)))
        return found

    def _scan(self, source: bytes) -> Scan:
        digest = _digest(source)
        if digest not in self.scans:
            self.scans[digest] = self.remembered.get(digest) or scan_source(source, self.roots)
        return self.scans[digest]


def _digest(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()[:20]


@contextlib.contextmanager
def scanner_for(cache: Path, roots: Sequence[str]) -> Iterator[Scanner]:
    """One cell at a time, so that the second finds what the first has read."""
    code = [file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))]
    version = storage.short_hash(repr((roots, code, sys.version_info[:2])))
    cache.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(cache.with_suffix(".lock")), _without_collections(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # such as those about the project's escape sequences
        scanner = Scanner(roots, _recall(cache, version))
        yield scanner
        if scanner.scans.keys() - scanner.remembered.keys():
            # The other cells hold some other files, so there is room for as many again.
            newest = list((scanner.remembered | scanner.scans).items())
            newest.sort(key=lambda entry: entry[0] in scanner.scans)
            kept = dict(newest[-2 * len(scanner.scans) :])
            storage.write_text(cache, json.dumps({version: kept}, separators=(",", ":")))


def _recall(cache: Path, version: str) -> dict[str, Scan]:
    scans = {}
    try:
        for digest, (uses, *rest) in json.loads(cache.read_bytes())[version].items():
            scans[digest] = Scan([Use(*use) for use in uses], *rest)
    except (OSError, ValueError, KeyError, TypeError):
        return {}
    return scans


@contextlib.contextmanager
def _without_collections() -> Iterator[None]:
    """Syntax trees hold no cycles, and searching them for some takes a third of the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
