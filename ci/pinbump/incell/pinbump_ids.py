"""Runs inside a cell: what stays of a node id from one process to the next, and the shard that it is in."""

import hashlib
import heapq
import re
from collections.abc import Iterable, Mapping

# pinbump has already spelt the attempt's own temporary folder /tmp.
_UNSTEADY = re.compile(
    r"0x[0-9a-fA-F]{6,}"
    r"|(?<![\w.])/tmp[/\\]+(?:pytest-of-[^/\\]+[/\\]+)?[^/\\\]]+"
    r"|(?<![A-Za-z0-9])tmp[a-z0-9_]{8}"
)
_VERSION = re.compile(r"\d+\.\d+[\w.+]*")
_SECRET_IN_URL = re.compile(r"(?<=://)[^/\s]+@")
_LEAST_SECONDS = 0.001


def steady(nodeid: str) -> str:
    """Without the addresses and temporary names in its parameters."""
    name, bracket, parameters = nodeid.partition("[")
    return name + bracket + _UNSTEADY.sub("~", parameters)


def _unit_of(nodeid: str) -> str:
    """Tests of one unit share a shard. Any version is left out, since torch's differs between the sides."""
    name, bracket, parameters = steady(nodeid).partition("[")
    return name + bracket + _SECRET_IN_URL.sub("~", _VERSION.sub("~", parameters))


def assign_shards(nodeids: Iterable[str], total: int, durations: Mapping[str, float]) -> dict[str, int]:
    """Each test's shard, from 1. It never depends on the other tests, which may differ between the sides."""
    known = _balanced(durations, total)
    shards = {}
    for nodeid in nodeids:
        unit = _unit_of(nodeid)
        shards[nodeid] = known.get(unit) or int(_hash(unit), 16) % total + 1
    return shards


def _balanced(durations: Mapping[str, float], total: int) -> dict[str, int]:
    """The longest first, each to the shard that has the least so far."""
    seconds: dict[str, float] = {}
    for nodeid in sorted(durations):
        unit = _unit_of(nodeid)
        seconds[unit] = seconds.get(unit, 0) + max(durations[nodeid], _LEAST_SECONDS)
    loads = [(0.0, shard) for shard in range(1, total + 1)]
    shards = {}
    for unit in sorted(seconds, key=lambda unit: -seconds[unit]):
        load, shards[unit] = loads[0]
        heapq.heapreplace(loads, (load + seconds[unit], shards[unit]))
    return shards


def digest_of(shards: Mapping[str, int]) -> str:
    """Shards with one digest have found the same tests, and have shared them out alike."""
    return _hash("\n".join(sorted(f"{shard} {_unit_of(nodeid)}" for nodeid, shard in shards.items())))


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
