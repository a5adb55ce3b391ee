"""Paths of a cell's copy, as they turn up in results. They must read the same in every cell."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterator
from enum import Enum
from typing import Any

from pinbump.environment.checkout import Checkout
from pinbump.environment.failure import SetupFailed
from pinbump.environment.lock import relative_path
from pinbump.environment.originals import LEVELS_ABOVE
from pinbump.environment.places import COPIES
from pinbump.model.results import JobResult
from pinbump.model.specs import JobSpec

PROJECT = "<project>"
_ID_FIELDS = ("classname", "name", "nodeid", "nodeids", "subtest")


class CopyPaths:
    """In text, a path starts at the project's folder. In a test's id it starts at <project>.

    An id must be turned back for a rerun, which a bare relative path would not allow.
    """

    def __init__(self, checkout: Checkout | None) -> None:
        self._places: list[tuple[str, str]] = []  # a folder of the cell, and its path from the project's
        if not checkout:
            return
        for copy in checkout.copies:
            folders = {copy.path: copy.original}
            folders |= dict(zip(list(copy.path.parents)[:LEVELS_ABOVE], copy.original.parents, strict=False))
            if checkout.project.is_relative_to(copy.original):
                folders[checkout.workdir] = checkout.project
            for copied, original in folders.items():
                self._places.append((str(copied), relative_path(original, checkout.project)))
        self._places.sort(key=lambda place: -len(place[0]))

    def into(self, job: JobSpec) -> JobSpec:
        if not job.selection.nodeids:
            return job
        nodeids = []
        for nodeid in job.selection.nodeids:
            for folder, short in sorted(self._places, key=lambda place: -len(_in_id(place[1]))):
                nodeid = nodeid.replace(_in_id(short), _escaped(folder))
            nodeids.append(nodeid)
        return dataclasses.replace(job, selection=dataclasses.replace(job.selection, nodeids=tuple(nodeids)))

    def out_of(self, job: JobResult) -> JobResult:
        if not self._places:
            return job
        tests = []
        for test in job.tests:  # most name no path, and are passed over quickly
            tests.append(self._rewritten(test) if COPIES in repr(test) else test)
        rest: JobResult = self._rewritten(dataclasses.replace(job, tests=()))
        return dataclasses.replace(rest, tests=tuple(tests))

    @contextlib.contextmanager
    def out_of_failures(self) -> Iterator[None]:
        try:
            yield
        except SetupFailed as failed:
            failed.fault = self._rewritten(failed.fault)
            raise

    def _rewritten(self, value: Any, is_id: bool = False) -> Any:
        if isinstance(value, str) and not isinstance(value, Enum):
            return self._text(value, is_id)
        if isinstance(value, tuple):
            return tuple(self._rewritten(each, is_id) for each in value)
        if isinstance(value, dict):
            return {key: self._rewritten(each) for key, each in value.items()}
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            changes = {}
            for field in dataclasses.fields(value):
                changes[field.name] = self._rewritten(getattr(value, field.name), field.name in _ID_FIELDS)
            return dataclasses.replace(value, **changes)
        return value

    def _text(self, text: str, is_id: bool) -> str:
        if COPIES not in text:
            return text
        for folder, short in self._places:
            forms = "|".join(map(re.escape, (folder, _escaped(folder), folder.replace(os.sep, "/"))))
            if short == "." and not is_id:
                text = re.sub(rf"(?:{forms})[/\\]+", "", text)
            pieces = re.split(rf"(?:{forms})(?![\w-]|\.\w)", text)  # not a neighbour with a longer name
            text = (_in_id(short) if is_id else short).join(pieces)
        return text


def _in_id(short: str) -> str:
    return PROJECT if short == "." else f"<project/{short}>"


def _escaped(path: str) -> str:
    """As pytest spells a parameter in an id."""
    return path.encode("unicode_escape").decode("ascii")
