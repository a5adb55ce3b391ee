"""What a scan finds, as frozen values."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from packaging.version import Version

MentionKind = Literal[
    "version",  # 2.12.0
    "series",  # 2.12.*
    "image",  # the 2.12.0 of the tag 2.12.0-cuda13.0-cudnn9-devel
    "tag",  # v2.12.0
    "branch",  # release/2.12
    "commit",
    "date",  # dev20260215, kept apart from its version
    "reference",  # torch==${TORCH_VERSION}
    "index",  # the channel's part of a PyTorch index URL
    "channel",  # the channel's name, in a matrix or a constant
    "range",  # >=2.6 or ~=2.12.0
    "toolkit",  # conda's pytorch-cuda=12.4
    "submodule",
]
MentionRole = Literal[
    "live",  # decides what is installed: compared for drift, and moved by a bump
    "comment",
    "prose",  # docs, messages, records and test data
    "bound",
    "variant",  # another version on purpose
    "unused",  # a date, an index or a reference that is tied to no pin
    "lock",
]


@dataclass(frozen=True)
class Mention:
    package: str
    kind: MentionKind
    value: str  # as typed; for an index, the channel's name
    file: str  # from the root, with forward slashes
    line: int
    start: int  # start and end enclose the characters that a bump replaces
    end: int
    role: MentionRole = "live"
    version: str = ""  # what it amounts to, such as 2.12.0.dev20260215 or 2.12.*; empty if it names none
    variable: str = ""  # the constant that holds it, or that a reference reads
    date_suffix: str = ""  # the text after `end` that appends a date, such as .{NIGHTLY_VERSION}
    date_variable: str = ""
    is_whole_file: bool = False
    is_baseline: bool = False  # of a pinbump matrix
    is_set_apart: bool = False  # its place holds this version on purpose, whatever the pin is
    is_requirement_check: bool = False  # a condition that refuses every other version, and so is the pin
    spelling: str = "{}"  # how a new value is written here
    obstacle: str = ""  # why a bump cannot rewrite it
    note: str = ""  # why it has its role

    @property
    def live(self) -> bool:
        return self.role == "live"

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def is_exact(self) -> bool:
        return bool(self.version) and not self.version.endswith("*")

    @property
    def is_nightly(self) -> bool:
        return ".dev" in self.version


@dataclass(frozen=True)
class Drift:
    """Live mentions of one package that cannot all be right."""

    package: str
    about: Literal["version", "commit", "channel"]
    mentions: tuple[Mention, ...]


@dataclass(frozen=True)
class Notice:
    """A warning: worth a look, but no reason to fail."""

    kind: Literal["stale-comment", "stale-lock", "extra-index-url", "bound", "unreadable"]
    file: str
    line: int
    message: str


def series(version: str) -> str:
    return ".".join(version.split(".")[:2])


def version_order(version: str) -> Version:
    return Version(version.removesuffix(".*"))


@lru_cache(maxsize=4096)
def agree(one: str, other: str) -> bool:
    if one == other:
        return True
    if one.endswith("*") or other.endswith("*"):
        return Version(series(one)).release == Version(series(other)).release
    return Version(one) == Version(other)


def leading_version(mentions: Iterable[Mention]) -> str:
    """The version that most of these mentions name, the newest on a tie, and an exact one before a series."""
    votes = Counter(mention.version for mention in mentions if mention.version)
    return max(
        votes,
        key=lambda version: (not version.endswith("*"), votes[version], version_order(version)),
        default="",
    )
