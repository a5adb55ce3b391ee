"""The Python files that a cell holds, each scanned once and remembered by its contents."""

import contextlib
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

import filelock

from pinbump.checks.changes import keywords_with_values
from pinbump.checks.checkpoints import CHECKPOINT_SUFFIXES, names_in_checkpoint
from pinbump.checks.lookups import Unanswered
from pinbump.checks.packages import Package
from pinbump.checks.scan import Scan, ScanSettings, digest_of, imports_any, key_of
from pinbump.checks.scopes import root_of
from pinbump.checks.walker import Use
from pinbump.jobs.command_job import failure_of
from pinbump.model.outcomes import Advisory
from pinbump.model.specs import fingerprint
from pinbump.pins.files import covers
from pinbump.util import process, secrets, storage
from pinbump.util.platforms import usable_cores

PROJECT = "project"
SOURCE_SUFFIXES = (".py", ".ipynb", *CHECKPOINT_SUFFIXES)
_HERE = Path(__file__).parent
_SHOWCASE = re.compile(r"(^|/)(docs?|examples?|tutorials?|demos?|samples)/")
_TESTS = re.compile(r"(^|/)(tests?/|test_[^/]*$)")
_FILES_PER_WORKER = 100  # fewer do not repay its start
_MOST_WORKERS = 8
_TIME_LIMIT = 1800


class _Scans(dict[str, Scan]):
    """By their keys. Cells that are checked at once share them, which takes a weak reference."""


_IN_USE: WeakValueDictionary[tuple[Path, str], _Scans] = WeakValueDictionary()


class SourceFile(NamedTuple):
    path: str  # as in Place
    owner: str  # PROJECT, or an installed package
    advisory: Advisory | None
    scan: Scan
    folder: str = ""  # that its path starts from


def advisory_of(path: str) -> Advisory | None:
    """For a file of the project."""
    return Advisory.EXAMPLES if _SHOWCASE.search(path) else None


def heading(owner: str, advisory: Advisory | None) -> str:
    """A result's classname. It keeps a name's uses that block apart from those that do not."""
    return advisory.value if owner == PROJECT and advisory else owner


class SourceSet:
    """Add the projects, then the dependencies, and then scan them all."""

    def __init__(self, roots: Sequence[str], parser: Sequence[str] = ()) -> None:
        """The arguments are as in ScanSettings."""
        self.installed_project: list[Package] = []  # the packages that hold the project's own files
        self._settings = ScanSettings(roots, keywords_with_values(), parser)
        self._files: dict[str, tuple[Path, bool]] = {}  # by key: a file, and whether it is the project's
        self._own: list[tuple[Path, str, str]] = []  # each file's folder, path and key
        self._installed: list[tuple[Package, list[tuple[str, str]]]] = []
        self._scans: Mapping[str, Scan] = {}  # held, for another cell to find
        self._ready: list[SourceFile] = []  # those that need no scan

    def add_project(self, folder: Path, files: Sequence[str]) -> None:
        for file in files:
            path = folder / file
            if not os.path.isfile(path):
                continue
            try:
                if file.endswith(CHECKPOINT_SUFFIXES):
                    names = names_in_checkpoint(path)
                    uses = [Use(name, "", 1) for name in names if root_of(name) in self._settings.roots]
                    self._ready.append(
                        SourceFile(file, PROJECT, advisory_of(file), Scan.of(uses), str(folder))
                    )
                    continue
                digest = digest_of(path.read_bytes())
            except (OSError, ValueError) as error:
                failed = Scan.of(
                    error=str(getattr(error, "strerror", error)), hides_torch=file.endswith(".py")
                )
                self._ready.append(SourceFile(file, PROJECT, None, failed, str(folder)))
                continue
            self._own.append((folder, file, digest))
            self._files[digest] = path, True

    def add_dependency(self, package: Package, digests: Mapping[str, str], ignore: tuple[str, ...]) -> None:
        """`digests` are from `importers_in`. A file that is also the project's is left out."""
        wanted = {file: digest for file, digest in digests.items() if not covers(ignore, file)}
        files = [
            (file, key_of(digest, False)) for file, digest in wanted.items() if digest not in self._files
        ]
        self._files |= {key: (package.site / file, False) for file, key in files}
        self._installed.append((package, files))
        if len(wanted) > 2 * len(files) or package.is_from_a_folder:
            self.installed_project.append(package)

    def scan(self, cache: Path, log: process.Log) -> Iterator[SourceFile]:
        self._scans = scans = _recall_or_scan(self._files, self._settings, cache, log)
        changed = Scan.of(error="it changed while it was read", hides_torch=True)
        yield from self._ready
        for folder, file, key in self._own:
            yield SourceFile(file, PROJECT, advisory_of(file), scans.get(key, changed), str(folder))
        for package, files in self._installed:
            its_own = set(package.modules)
            for file, key in files:
                scan = scans.get(key, changed)
                # A companion's uses of itself say nothing of torch.
                scan = scan._replace(uses=[use for use in scan.uses if root_of(use.name) not in its_own])
                yield SourceFile(file, package.name, Advisory.DEPENDENCIES, scan, str(package.site))


def importers_in(package: Package, roots: Sequence[str]) -> dict[str, str]:
    """The digest of each file that imports one of these modules, outside the package's tests."""
    digests = {}
    for file in package.files:
        if file.endswith(".py") and not _TESTS.search(file):
            with contextlib.suppress(OSError):
                if imports_any(source := (package.site / file).read_bytes(), roots):
                    digests[file] = digest_of(source)
    return digests


def scans_of(project: Path, name: str) -> Path:
    """Where a project's scans are kept: by its folder's name, which its checkouts and copies keep."""
    return storage.cache_folder() / "scans" / storage.short_hash(project.resolve().name) / f"{name}.json"


def _recall_or_scan(
    paths: Mapping[str, tuple[Path, bool]], settings: ScanSettings, cache: Path, log: process.Log
) -> dict[str, Scan]:
    """One cell at a time, so that the second finds what the first has scanned.

    The file has a line for each scan, so that only those in use are parsed, and none is written out twice.
    """
    code = [file.read_bytes() for file in sorted(_HERE.glob("*.py"))]
    header = fingerprint(settings.roots, settings.keywords, code, sys.version_info[:2])
    cache.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(cache.with_suffix(".lock")):
        scans = _IN_USE.setdefault((cache, header), _Scans())
        first, *rows = cache.read_text("utf-8", "replace").split("\n") if cache.is_file() else [""]
        stored = dict(row.partition(" ")[::2] for row in rows) if first == header else {}
        for key in (paths.keys() & stored.keys()) - scans.keys():
            with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
                scans[key] = Scan.from_json(json.loads(stored[key]))
        # Another cell's Python may have been too old for a file with an error.
        unscanned = [
            (str(path.absolute()), own)
            for key, (path, own) in paths.items()
            if key not in scans or (settings.parser and scans[key].error)
        ]
        if not unscanned:
            return scans
        workers = min(usable_cores(), _MOST_WORKERS, 1 + len(unscanned) // _FILES_PER_WORKER)
        shares = [unscanned[first::workers] for first in range(workers)]
        with ThreadPoolExecutor(workers) as pool:
            for scanned in pool.map(partial(_run_worker, settings=settings, log=log), shares):
                for key, _, text in (row.partition(" ") for row in scanned):
                    scans[key], stored[key] = (
                        Scan.from_json(json.loads(text)),
                        secrets.mask_json(text).strip(),
                    )
        # The other cells hold some other files, so there is room for as many again.
        kept = sorted(stored, key=paths.__contains__)[-2 * len(paths) :]
        storage.write_verbatim(cache, "\n".join([header, *(f"{key} {stored[key]}" for key in kept)]))
        return scans


def _run_worker(files: list[tuple[str, bool]], settings: ScanSettings, log: process.Log) -> list[str]:
    variables = os.environ | {"PYTHONPATH": str(_HERE.parents[1])}
    with tempfile.TemporaryDirectory(prefix="pinbump-", ignore_cleanup_errors=True) as folder:
        request, scans = Path(folder, "request.json"), Path(folder, "scans.txt")
        request.write_text(json.dumps({"files": files, "settings": settings}), "utf-8")
        command: list[str | Path] = [sys.executable, "-m", "pinbump.checks.scan", request, scans]
        finished = process.run(command, cwd=Path(folder), env=variables, log=log, timeout=_TIME_LIMIT)
        failure = failure_of(finished, _TIME_LIMIT)
        if failure:
            raise Unanswered(failure)
        return scans.read_text("utf-8").splitlines()
