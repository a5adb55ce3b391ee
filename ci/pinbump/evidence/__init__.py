"""The table of the kinds of evidence: what pinbump compares besides the outcomes of tests."""

from pinbump.evidence.calls import Calls
from pinbump.evidence.durations import Durations
from pinbump.evidence.kind import EvidenceKind
from pinbump.evidence.memory import Memory
from pinbump.evidence.observations import Observations
from pinbump.evidence.outputs import Outputs
from pinbump.evidence.warnings import Warnings

KINDS: dict[str, EvidenceKind] = {
    kind.name: kind for kind in (Calls(), Observations(), Outputs(), Warnings(), Durations(), Memory())
}
