"""What a kind of evidence does, in the order in which it is asked: collect, read, compare, sum up, show."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pinbump.model.blocks import Block, Detail
from pinbump.model.outcomes import TestKey
from pinbump.model.results import JobResult, Pair, Record
from pinbump.model.specs import JobSpec
from pinbump.model.triage import Difference, Triage
from pinbump.util.notes import notes_in

if TYPE_CHECKING:
    from pinbump.environment.built import Environment


@dataclass(frozen=True)
class Additions:
    """What a job needs in order to collect one kind of evidence."""

    variables: dict[str, str] = field(default_factory=dict)
    plugins: tuple[str, ...] = ()  # modules of incell/, for pytest


@dataclass(frozen=True)
class Collected:
    """A job that has just ended, with what its cell wrote for one kind."""

    job: JobSpec
    environment: "Environment"
    result: JobResult
    folder: Path  # it is removed once it has been read
    clean: Callable[[str], str]  # takes secrets and this machine's paths out of a text that is to be stored

    def notes(self) -> Iterator[Any]:
        """What the job's processes wrote into the folder with `pinbump_start.note`."""
        return notes_in(self.folder)


@dataclass(frozen=True)
class Repeat:
    """One more attempt on both sides. It is added to the candidate's `reruns`."""

    tests: frozenset[TestKey] = frozenset()  # on their own, or with `whole`, those whose results to keep
    whole: bool = False  # the whole job, whose rerun then has its time and its evidence


@dataclass(frozen=True)
class Conclusions:
    """What one kind has to say about a whole run."""

    notes: Sequence[str] = ()
    doubts: Sequence[str] = ()  # each makes the run inconclusive, and stands in its first sentence
    json: dict[str, Any] = field(default_factory=dict)  # keys to add to triage.json


class EvidenceKind:
    """A kind overrides only the steps that it needs."""

    name: str  # its key in `JobResult.evidence`
    heading = "Observations that differ"  # kinds with the same heading share a section of the report
    counted_as = "changed among blocking observations"  # follows their number in the first sentence

    def collect(self, job: JobSpec, folder: Path) -> Additions | None:
        """What to add to the job so that its cell writes into `folder`. With None, nothing is read."""
        return None

    def read(self, collected: Collected) -> Iterable[Record]:
        """The small JSON values to store with the job's result."""
        return ()

    def measured(self, job: JobResult) -> Iterable[str]:
        """The names of what it has measured in one job and could ask to have repeated."""
        return ()

    def to_repeat(self, pair: Pair) -> Repeat | None:
        """What to run again to tell a change from noise. It is asked again after each attempt."""
        return None

    def compare(self, pair: Pair) -> Iterable[Difference]:
        """What differs between one job and its baseline's. Equal differences are merged across cells."""
        return ()

    def conclude(self, pairs: Sequence[Pair], differences: Sequence[Difference]) -> Conclusions:
        """Sum up the run, given this kind's merged differences."""
        return Conclusions()

    def counted(self, number: int) -> str:
        """Its blocking differences, for the first sentence."""
        return f"{number:,} {self.counted_as}"

    def summary(self, triage: Triage) -> str:
        """A line to stand under the verdict, in pinbump's own words."""
        return ""

    def show_difference(self, difference: Difference, detail: Detail) -> Iterable[Block]:
        """The blocks that follow a difference's line in a report."""
        return ()

    def show(self, triage: Triage, detail: Detail) -> Iterable[Block]:
        """The blocks that follow all differences, drawn from this kind's keys in `triage.evidence`."""
        return ()
