"""The table of torch's changes, which says what inspection cannot see, and what to write instead."""

import functools
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

import tomli
from packaging.version import Version

from pinbump.util import storage

TABLE = Path(__file__).with_name("changes.toml")


@dataclass(frozen=True)
class ChangeRow:
    """One row. changes.toml says what its fields mean."""

    id: str
    release: str
    effect: Literal["removed", "breaks", "differs", "deprecated"]
    names: tuple[str, ...]
    summary: str
    advice: str
    link: str
    proof: str
    given: tuple[str, ...] = ()
    omitted: tuple[str, ...] = ()

    @property
    def advice_with_link(self) -> str:
        return f"{self.advice} See {self.link}"

    def is_in(self, torch: Version) -> bool:
        return torch.release[:2] >= Version(self.release).release

    def fits_call(self, form: str, literals: str) -> bool:
        """`form` and `literals` are as in Use."""
        arguments = {part.removesuffix("=_") for part in form[1:-1].split(", ")}
        if self.omitted and (not form.startswith("(") or arguments & {*self.omitted, "**_"}):
            return False
        return not self.given or not arguments.union(literals.split()).isdisjoint(self.given)


@functools.cache
def all_changes() -> tuple[ChangeRow, ...]:
    rows = tomli.loads(TABLE.read_text("utf-8"))
    return tuple(storage.from_plain({"id": name, **fields}, ChangeRow) for name, fields in rows.items())


@functools.cache
def changes_named(name: str) -> tuple[ChangeRow, ...]:
    """The rows for a dotted name, whatever the arguments."""
    return tuple(row for row in all_changes() if any(fnmatchcase(name, glob) for glob in row.names))


def keywords_with_values() -> list[str]:
    """The keywords whose literal values some row asks about."""
    return sorted({each.partition("=")[0] for row in all_changes() for each in row.given if "=" in each})
