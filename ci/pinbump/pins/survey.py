"""Scanning a repository for the mentions of its pin."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import Version

from pinbump.model.settings import PinSettings
from pinbump.pins.dates import join_dates
from pinbump.pins.drift import attribute_branches, find_drift, find_warnings
from pinbump.pins.files import project_files
from pinbump.pins.indexes import Commands, bind_indexes, bind_references
from pinbump.pins.matrix_file import is_matrix, read_baseline
from pinbump.pins.mentions import Drift, Mention, Notice, agree, leading_version, version_order
from pinbump.pins.ranges import demote_ranges, promote_ranges, top_series
from pinbump.pins.reader import read_mentions
from pinbump.pins.submodules import read_submodules
from pinbump.pins.text_file import TextFile, read_text_file
from pinbump.pins.variants import is_tested_in_ci, mark_variants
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
    sources: Mapping[str, TextFile] = field(repr=False)  # the files that hold a mention, as they were
    ignore: tuple[str, ...] = ()

    def live(self, package: str) -> list[Mention]:
        return [mention for mention in self.mentions if mention.live and mention.package == package]

    @property
    def has_pin_to_move(self) -> bool:
        in_ci = any(each.package == "torch" and is_tested_in_ci(each) for each in self.mentions)
        return bool(self.live("torch") or self.versions_pinned("torch") or in_ci)

    def current(self, package: str = "torch") -> tuple[str, str] | None:
        """Today's exact version and its channel, from the live mentions or else from a lock."""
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
        version = version or self.locked(package) or self._newest_set_apart(package)
        return (version, self.channel(package, version)) if version else None

    def current_or_range(self, package: str = "torch") -> tuple[str, str] | None:
        """As `current`, or else the range that is the only pin, such as ~=2.8.0 or ==2.8.*."""
        current = self.current(package)
        ranges = [mention for mention in self.live(package) if mention.version]
        if current or not ranges:
            return current
        first = ranges[0]
        compatible = first.kind == "range" and first.value.startswith("~=")
        return (first.value if compatible else f"=={first.version}"), self.channel(package, first.version)

    def _newest_set_apart(self, package: str) -> str:
        """What a project that has only tox factors, or the like, is tested on."""
        if self.live(package):
            return ""
        versions = []
        for mention in self.mentions:
            if mention.package == package and mention.is_set_apart and mention.is_exact:
                versions.append(mention.version)
        return max(versions, key=Version, default="")

    def locked(self, package: str) -> str:
        """The newest version in the lock nearest the root, of those that the live mentions allow."""
        allowed = leading_version(self.live(package))
        locked = []
        for mention in self.mentions:
            is_own_lock = mention.role == "lock" and mention.package == package and not mention.is_set_apart
            if is_own_lock and mention.is_exact and (not allowed or agree(mention.version, allowed)):
                locked.append(mention)
        if not locked:
            return ""
        return max(locked, key=lambda each: (-each.file.count("/"), Version(each.version))).version

    def capped(self, package: str) -> str:
        """The newest series at which a range ends, such as 2.11.* for >=2.6,<2.12."""
        bounds = (each for each in self.mentions if each.role == "bound" and each.package == package)
        tops = (top_series(each.value) for each in bounds if not each.is_set_apart)
        return max(filter(None, tops), key=version_order, default="")

    def versions_pinned(self, package: str) -> set[str]:
        versions = ({mention.version for mention in self.live(package)} | {self.locked(package)}) - {""}
        return versions or {self.capped(package)} - {""}

    def versions_left_behind(self, package: str, target: Version, *, with_forks: bool = True) -> set[str]:
        """The pin, any version that drifted or is locked beside it, and CI's newest one short of `target`."""
        versions = self.versions_pinned(package)
        locks = [each for each in self.mentions if each.role == "lock" and each.package == package]
        if with_forks and not any(each.version and not each.is_baseline for each in self.live(package)):
            own = {each.file for each in locks if each.version == self.locked(package)}
            versions |= {each.version for each in locks if each.file in own and each.version}
        exact = {version for version in versions if not version.endswith("*")}
        versions = exact | {each for each in versions if not any(agree(each, other) for other in exact)}
        tested = [each for each in self.mentions if each.package == package and is_tested_in_ci(each)]
        older = [each.version for each in tested if version_order(each.version) < target]
        newest = max(older, key=version_order, default="")
        if newest and all(version_order(version) < version_order(newest) for version in versions):
            versions.add(newest)
        return versions

    @property
    def is_on_nightly(self) -> bool:
        return ".dev" in leading_version(self.live("torch"))

    def channel(self, package: str, version: str) -> str:
        if ".dev" in version:
            return "nightly"
        own = self.live(package)
        # A companion that names no index of its own is installed beside torch.
        for mentions in (own, self.live("torch")):
            for kind in ("channel", "index"):
                votes = Counter(mention.value for mention in mentions if mention.kind == kind)
                del votes["nightly"]
                if votes:
                    return votes.most_common(1)[0][0]
        own = own or [each for each in self.mentions if each.role == "lock" and each.package == package]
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
            source = read_text_file(root, file)
            if not source:
                continue
            found = _mentions_in(source, settings)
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
    mentions = demote_ranges(mark_variants(promote_ranges(join_dates(mentions)), sources))
    mentions = bind_references(attribute_branches(mentions))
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
        settings.ignore,
    )


def _mentions_in(source: TextFile, settings: PinSettings) -> list[Mention]:
    if is_matrix(source):
        return read_baseline(source)
    if source.file == ".gitmodules":
        return read_submodules(source)
    return read_mentions(source, settings.patterns)
