"""Paths of a cell's copy, as they turn up in results. They must read the same in every cell."""

import dataclasses
import os
from enum import Enum
from typing import Any, TypeVar, cast

from pinbump.environment.checkout import Checkout
from pinbump.environment.lock import relative_path
from pinbump.environment.originals import LEVELS_ABOVE
from pinbump.model.results import JobResult
from pinbump.model.specs import JobSpec

T = TypeVar("T")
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

    def out_of(self, value: T) -> T:
        """A result or a fault, with every text in it rewritten."""
        if not self._places:
            return value
        if isinstance(value, JobResult):  # most tests name no path, and are passed over quickly
            tests = tuple(self._rewritten(t) if "copies" in repr(t) else t for t in value.tests)
            return cast(
                T, dataclasses.replace(self._rewritten(dataclasses.replace(value, tests=())), tests=tests)
            )
        return cast(T, self._rewritten(value))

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
        for folder, short in self._places:
            for form in dict.fromkeys((folder, _escaped(folder), folder.replace(os.sep, "/"))):
                if is_id:
                    text = text.replace(form, _in_id(short))
                    continue
                if short == ".":
                    text = text.replace(f"{form}/", "").replace(f"{form}{os.sep}", "")
                text = text.replace(form, short)
        return text


def _in_id(short: str) -> str:
    return PROJECT if short == "." else f"<project/{short}>"


def _escaped(path: str) -> str:
    """As pytest spells a parameter in an id."""
    return path.encode("unicode_escape").decode("ascii")
