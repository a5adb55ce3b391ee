"""Drawing an outline as Markdown. Others' text goes only into code, where no markup or mention acts."""

import re
from collections.abc import Iterable

from pinbump.model.blocks import (
    Block,
    Bullets,
    Detail,
    Grid,
    Heading,
    Hyperlink,
    Line,
    Paragraph,
    Plot,
    Quoted,
    Verbatim,
)
from pinbump.model.triage import Category, Triage, Verdict
from pinbump.report.outline import outline
from pinbump.report.words import is_linkable
from pinbump.util.text import one_line, printable

_MARKS = {Verdict.PASS: "✅ ", Verdict.REGRESSION: "❌ ", Verdict.INCONCLUSIVE: "⚠️ ", None: ""}
_SHORTER_AND_SHORTER = (
    Detail(),
    Detail(causes=50, items=5, places=20, traces=(Category.NEW,)),
    Detail(causes=20, items=3, places=3, rows=300, traces=(), environments=False),
    Detail(causes=5, items=1, places=1, rows=30, traces=(), environments=False),
    Detail(causes=0, items=0, places=0, rows=0, traces=(), environments=False),
)


def render_markdown(triage: Triage, limit: int | None = None) -> str:
    """The text of triage.md. With a limit, in bytes, detail is dropped until it fits."""
    for detail in _SHORTER_AND_SHORTER:
        text = markdown_of(outline(triage, detail))
        if detail != Detail():
            text += "\nShortened to fit. triage.html has the whole report.\n"
        if limit is None or len(text.encode()) <= limit:
            break
    return text


def markdown_of(blocks: Iterable[Block]) -> str:
    return "\n\n".join(filter(None, map(_block, blocks))) + "\n"


def _fence(text: str, shortest: int) -> str:
    return "`" * max(shortest, 1 + max(map(len, re.findall("`+", text)), default=0))


def _code_span(text: str) -> str:
    text = one_line(text, 1200)
    fence, pad = _fence(text, 1), " " if "`" in text else ""
    return f"{fence}{pad}{text}{pad}{fence}" if text else ""


def _code_block(text: str, language: str) -> str:
    text = printable(text).strip("\n")
    return f"{_fence(text, 3)}{language}\n{text}\n{_fence(text, 3)}"


def _line(line: Line) -> str:
    return "".join(map(_part, line))


def _part(part: str | Hyperlink) -> str:
    if isinstance(part, Hyperlink):
        text = _part(part.text)
        return f"[{text}]({part.address})" if is_linkable(part.address) else text
    return _code_span(part) if isinstance(part, Quoted) else part


def _row(cells: list[str]) -> str:
    # A table is split at its bars before code spans are read.
    return "| " + " | ".join(re.sub(r"\\*\|", r"\\|", cell) for cell in cells) + " |"


def _block(block: Block) -> str:
    match block:
        case Heading(level, line, effect):
            return f"{'#' * level} {_MARKS[effect] if level == 1 else ''}{_line(line)}"
        case Paragraph(line):
            return _line(line)
        case Bullets(lines):
            return "\n".join(f"- {_line(line)}" for line in lines)
        case Verbatim(text, language, folded_as):
            code = _code_block(text, language)
            return f"<details><summary>{folded_as}</summary>\n\n{code}\n\n</details>" if folded_as else code
        case Plot():
            return ""
        case Grid(header, rows):
            body = ([_MARKS[effect] + _line([text]) for text, effect in row] for row in rows)
            return "\n".join(map(_row, ([_line([name]) for name in header], ["---"] * len(header), *body)))
