"""What a job's result holds about the values that torch computed. Tensors themselves stay in the cache."""

import json
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypeVar

from pinbump.model.outcomes import Place
from pinbump.model.results import JobResult, Pair
from pinbump.util import storage

EVIDENCE = "calls"  # the key in JobResult.evidence
UNFINISHED = "the recorded calls were not replayed to their end"


@dataclass(frozen=True)
class Recorded:
    """A baseline's job ran under the recorder."""

    id: str  # the name of its folder in the cache
    called_torch: bool  # something that passed did
    over_budget: bool = False
    ended_early: bool = False  # some of the job went unseen


@dataclass(frozen=True)
class NotCompared:
    reason: str  # in pinbump's own words
    cell: str = ""  # the candidate, unless it holds for all


@dataclass(frozen=True)
class Chart:
    """Both torches' results, along an input or along the result's own elements."""

    along: str
    x: tuple[float, ...]
    old: tuple[float | None, ...]  # None where it is not finite
    new: tuple[float | None, ...]


@dataclass(frozen=True)
class TorchChange:
    """One change in torch, with every place that met it. Its numbers are of a shrunk or made-up input."""

    kind: str  # value, gradient, random or type
    operation: str  # one name for all its spellings
    call: str
    blocks: bool
    places: tuple[Place, ...] = ()
    tests: tuple[str, ...] = ()
    example: str = ""
    part: str = ""  # of the result, as the script names it
    old: str = ""
    new: str = ""
    script: str = ""
    chart: Chart | None = None


@dataclass(frozen=True)
class Replayed:
    """One recording, on the baseline's torch and on one candidate's."""

    cell: str
    recording: str
    outcomes: dict[str, int]  # how many calls were equal, differed by rounding, and so on
    changes: tuple[TorchChange, ...] = ()
    places: dict[str, tuple[int, ...]] = field(default_factory=dict)  # the lines that use torch, by file
    reached: dict[str, tuple[int, ...]] = field(default_factory=dict)
    slower: tuple[TorchChange, ...] = ()  # of the kind `duration`, with times for `old` and `new`


Kept = TypeVar("Kept", Recorded, NotCompared, Replayed)


def with_record(job: JobResult, record: Recorded | NotCompared | Replayed) -> JobResult:
    stored = {type(record).__name__: as_json(record)}
    return replace(job, evidence={**job.evidence, EVIDENCE: (*job.evidence.get(EVIDENCE, ()), stored)})


def records_of(kind: type[Kept], *jobs: JobResult) -> list[Kept]:
    stored = (each for job in jobs for each in job.evidence.get(EVIDENCE, ()) if isinstance(each, dict))
    return [storage.from_plain(each[kind.__name__], kind) for each in stored if kind.__name__ in each]


def replays_of(pair: Pair) -> list[Replayed]:
    """A baseline that ran on a machine of its own has replayed for its candidates."""
    return [each for each in records_of(Replayed, pair.candidate, pair.baseline) if each.cell == pair.cell]


def as_json(value: Any) -> dict[str, Any]:
    return dict(json.loads(json.dumps(asdict(value))))
