"""Scanning a repository for its pins."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pinbump.model.settings import PinSettings
from pinbump.pins.dates import join_dates
from pinbump.pins.drift import attribute_branches, find_drift, find_warnings
from pinbump.pins.files import project_files
from pinbump.pins.indexes import Commands, bind_indexes, bind_references
from pinbump.pins.matrix_file import is_matrix, read_baseline
from pinbump.pins.mentions import Drift, Mention, Notice, leading_version
from pinbump.pins.reader import read_mentions
from pinbump.pins.text_file import TextFile, read_text_file
from pinbump.pins.variants import mark_variants
from pinbump.util.errors import InputError
from pinbump.util.text import printable

_NO_SETTINGS = PinSettings()


@dataclass(frozen=True)
class Survey:
    root: Path
    mentions: tuple[Mention, ...]
    drift: tuple[Drift, ...]
    warnings: tuple[Notice, ...]
    files_read: int
    sources: Mapping[str, TextFile] = field(repr=False)  # the files that hold a pin, as they were

    def live(self, package: str) -> list[Mention]:
        return [mention for mention in self.mentions if mention.live and mention.package == package]

    def current(self, package: str = "torch") -> tuple[str, str] | None:
        """Today's exact version and its channel. None if there are only ranges, branches and commits."""
        for drift in self.drift:
            if (drift.package, drift.about) == (package, "version"):
                places = "".join(
                    f"\n  {mention.place}: {mention.version or mention.value}" for mention in drift.mentions
                )
                raise InputError(
                    f"the pins of {package} disagree, so today's pin is unclear:{printable(places)}\n"
                    "Make them agree, or list the odd files under `pins: {ignore: [...]}` in matrix.yaml."
                )
        version = leading_version(mention for mention in self.live(package) if mention.is_exact)
        return (version, self._channel(package, version)) if version else None

    def _channel(self, package: str, version: str) -> str:
        if ".dev" in version:
            return "nightly"
        own = self.live(package)
        # A companion that names no index of its own is installed beside torch.
        for mentions in (own, self.live("torch")):
            for kind in ("channel", "index"):
                if votes := Counter(
                    mention.value
                    for mention in mentions
                    if mention.kind == kind and mention.value != "nightly"
                ):
                    return votes.most_common(1)[0][0]
        has_local_tag = any(self.sources[mention.file].text.startswith("+", mention.end) for mention in own)
        return "release" if has_local_tag else "pypi"


def scan(root: Path, settings: PinSettings = _NO_SETTINGS) -> Survey:
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Name the root of a repository.")
    mentions: list[Mention] = []
    sources: dict[str, TextFile] = {}
    unreadable: list[Notice] = []
    files_read = 0
    for file in project_files(root, settings.ignore):
        try:
            if not (source := read_text_file(root, file)):
                continue
            found = read_baseline(source) if is_matrix(source) else read_mentions(source, settings.patterns)
        except (FileNotFoundError, NotADirectoryError):  # git still lists a deleted file
            continue
        except (OSError, InputError) as error:
            reason = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
            unreadable.append(Notice("unreadable", file, 1, f"any pin in it was missed: {reason}."))
            continue
        files_read += 1
        if found or "--extra-index" in source.text:
            mentions += found
            sources[file] = source
    mentions = bind_references(attribute_branches(mark_variants(join_dates(mentions), sources)))
    commands = Commands(mentions, sources)
    mentions = bind_indexes(mentions, commands)
    warnings = sorted(
        {*unreadable, *find_warnings(mentions, sources, commands)}, key=lambda w: (w.file, w.line, w.message)
    )
    return Survey(
        root.absolute(),
        tuple(mentions),
        tuple(find_drift(mentions, commands)),
        tuple(warnings),
        files_read,
        sources,
    )
