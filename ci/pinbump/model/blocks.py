"""The blocks of an outline, which Markdown, the terminal and HTML each know how to draw."""

from collections.abc import Sequence
from dataclasses import dataclass

from pinbump.model.triage import Category, Verdict
from pinbump.model.values import Chart


class Quoted(str):
    """Text that pinbump did not write. It must be shown as it is, and never take effect."""


@dataclass(frozen=True)
class Hyperlink:
    text: str
    address: str


Line = Sequence[str | Hyperlink]


@dataclass(frozen=True)
class Heading:
    level: int
    line: Line
    effect: Verdict | None = None


@dataclass(frozen=True)
class Paragraph:
    line: Line


@dataclass(frozen=True)
class Bullets:
    lines: Sequence[Line]


@dataclass(frozen=True)
class Verbatim:
    text: str
    language: str = "text"
    folded_as: str = ""  # Markdown hides the text behind this label


@dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[tuple[str, Verdict | None]]]


@dataclass(frozen=True)
class Plot:
    """Only HTML draws it."""

    chart: Chart


Block = Heading | Paragraph | Bullets | Verbatim | Grid | Plot


@dataclass(frozen=True)
class Detail:
    """How much to show. The verdict and the counts are always there."""

    causes: int = 200  # per section
    items: int = 25  # per list
    places: int = 100_000  # per finding of a check
    rows: int = 2000
    diff_lines: int = 1000  # per change in torch
    traces: tuple[Category, ...] = tuple(Category)
    environments: bool = True


def bullets(lines: Sequence[Line], limit: int) -> Bullets:
    return Bullets([*lines[:limit], *([[f"and {len(lines) - limit:,} more"]] if len(lines) > limit else [])])


def quoted_list(items: Sequence[str], limit: int) -> list[str]:
    shown = [part for item in items[:limit] for part in (", ", Quoted(item))][1:]
    return [*shown, f" and {len(items) - limit:,} more"] if len(items) > limit else shown
