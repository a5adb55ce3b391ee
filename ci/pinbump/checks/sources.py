"""The Python files that a cell holds, each scanned once and remembered by its contents."""

import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from pinbump.checks.lookups import Unanswered
from pinbump.checks.packages import Package
from pinbump.checks.scan import Scan, digest_of, imports_any
from pinbump.jobs.command_job import failure_of
from pinbump.model.outcomes import Advisory
from pinbump.model.specs import fingerprint
from pinbump.pins.files import covers
from pinbump.util import process, storage
from pinbump.util.platforms import usable_cores

PROJECT = "project"
_HERE = Path(__file__).parent
_SHOWCASE = re.compile(r"(^|/)(docs?|examples?|tutorials?|demos?|samples)/")
_TESTS = re.compile(r"(^|/)(tests?/|test_[^/]*$)")
_FILES_PER_WORKER = 100  # fewer do not repay its start
_MOST_WORKERS = 8
_TIME_LIMIT = 1800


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


class SourceSet:
    """Add the projects, then the dependencies, and then scan them all."""

    def __init__(self, roots: Sequence[str]) -> None:
        self._roots = roots
        self._paths: dict[str, Path] = {}  # by digest
        self._own: list[tuple[str, str]] = []  # each file with its digest
        self._installed: list[tuple[Package, list[tuple[str, str]]]] = []
        self._unreadable: list[SourceFile] = []

    def add_project(self, folder: Path, files: Sequence[str]) -> None:
        for file in files:
            if not os.path.isfile(folder / file):
                continue
            try:
                digest = digest_of((folder / file).read_bytes())
            except OSError as error:
                self._unreadable.append(SourceFile(file, PROJECT, None, Scan.failed(str(error.strerror))))
                continue
            self._own.append((file, digest))
            self._paths[digest] = folder / file

    def add_dependencies(self, packages: Sequence[Package], ignore: tuple[str, ...]) -> None:
        """A file that is also the project's is left out."""
        own = set(self._paths)
        for package in packages:
            files = []
            for file, source in package.python_files():
                if not imports_any(source, self._roots) or _TESTS.search(file) or covers(ignore, file):
                    continue
                digest = digest_of(source)
                if digest not in own:
                    files.append((file, digest))
                    self._paths[digest] = package.site / file
            self._installed.append((package, files))

    def scan(self, cache: Path, log: process.Log) -> Iterator[SourceFile]:
        scans = _recall_or_scan(self._paths, self._roots, cache, log)
        changed = Scan.failed("it changed while it was read")
        yield from self._unreadable
        for file, digest in self._own:
            yield SourceFile(file, PROJECT, advisory_of(file), scans.get(digest, changed))
        for package, files in self._installed:
            its_own = set(package.modules)
            for file, digest in files:
                scan = scans.get(digest, changed)
                # A companion's uses of itself say nothing of torch.
                uses = [use for use in scan.uses if use.root not in its_own]
                yield SourceFile(file, package.name, Advisory.DEPENDENCIES, scan._replace(uses=uses))


def _recall_or_scan(
    paths: Mapping[str, Path], roots: Sequence[str], cache: Path, log: process.Log
) -> dict[str, Scan]:
    """One cell at a time, so that the second finds what the first has scanned."""
    code = [file.read_bytes() for file in sorted(_HERE.glob("*.py"))]
    cached = storage.Cached(cache, fingerprint(roots, code, sys.version_info[:2]), dict[str, Any])
    cache.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(cache.with_suffix(".lock")):
        try:
            stored = cached.read() or {}
            scans = {digest: Scan.from_json(stored[digest]) for digest in paths if digest in stored}
        except (ValueError, KeyError, TypeError):
            stored, scans = {}, {}
        unscanned = [str(path.absolute()) for digest, path in paths.items() if digest not in scans]
        if not unscanned:
            return scans
        workers = min(usable_cores(), _MOST_WORKERS, 1 + len(unscanned) // _FILES_PER_WORKER)
        shares = [unscanned[first::workers] for first in range(workers)]
        with ThreadPoolExecutor(workers) as pool:
            for scanned in pool.map(partial(_run_worker, roots=roots, log=log), shares):
                scans |= scanned
        # The other cells hold some other files, so there is room for as many again.
        others = [(digest, fields) for digest, fields in stored.items() if digest not in scans]
        cached.write(dict(others[-len(paths) :]) | scans)
        return scans


def _run_worker(paths: list[str], roots: Sequence[str], log: process.Log) -> dict[str, Scan]:
    variables = os.environ | {"PYTHONPATH": str(_HERE.parents[1])}
    with tempfile.TemporaryDirectory(prefix="pinbump-", ignore_cleanup_errors=True) as folder:
        request, scans = Path(folder, "request.json"), Path(folder, "scans.json")
        request.write_text(json.dumps({"paths": paths, "roots": roots}), "utf-8")
        command: list[str | Path] = [sys.executable, "-m", "pinbump.checks.scan", request, scans]
        finished = process.run(command, cwd=Path(folder), env=variables, log=log, timeout=_TIME_LIMIT)
        failure = failure_of(finished, _TIME_LIMIT)
        if failure:
            raise Unanswered(failure)
        return {digest: Scan.from_json(fields) for digest, fields in json.loads(scans.read_bytes()).items()}
