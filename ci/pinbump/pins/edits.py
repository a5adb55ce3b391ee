"""What a bump changes in each file that mentions the pin, and what it leaves."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from pinbump.pins.rewrites import Contents, Rewrite, read_contents
from pinbump.pins.text_file import TextFile


@dataclass(frozen=True)
class Change:
    package: str
    file: str
    line: int
    old: str
    new: str
    start: int


@dataclass(frozen=True)
class LeftAlone:
    package: str
    file: str
    line: int
    reason: str
    stops: bool = False  # the bump would break the project with this as it is


@dataclass(frozen=True)
class Edits:
    root: Path
    changes: tuple[Change, ...]
    left_alone: tuple[LeftAlone, ...]
    sources: Mapping[str, TextFile] = field(repr=False)

    def __add__(self, more: "Edits") -> "Edits":
        changes, left_alone = self.changes + more.changes, self.left_alone + more.left_alone
        return Edits(self.root, changes, left_alone, {**self.sources, **more.sources})

    @property
    def files(self) -> list[str]:
        return sorted({change.file for change in self.changes})

    def new_text(self, file: str) -> str:
        text = self.sources[file].text
        for change in sorted(
            (c for c in self.changes if c.file == file), key=lambda c: (-c.start, -len(c.old))
        ):
            text = text[: change.start] + change.new + text[change.start + len(change.old) :]
        return text

    def rewrites(self) -> list[Rewrite]:
        rewrites = []
        for file in self.files:
            source = self.sources[file]
            on_disk = read_contents(self.root / file) or Contents(b"")
            before = Contents(source.encode(source.text), on_disk.is_executable)
            rewrites.append(Rewrite(file, before, replace(before, data=source.encode(self.new_text(file)))))
        return rewrites
