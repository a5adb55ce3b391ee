"""When two test ids name the same test, and which shard a test is in. Cells and the host both use this."""

from __future__ import annotations

import hashlib
import heapq
import re
from collections.abc import Iterable, Mapping

_ADDRESS = re.compile(r"(?<=at[ _])0x[0-9a-fA-F]{5,16}\b|\b0x[0-9a-fA-F]{12}\b|(?<=id=')\d{9,20}(?='>)")
_TEMPORARY_FOLDER = re.compile(
    r"pytest-of-[^/\\]{1,99}[/\\]+pytest-\d+(?:[/\\]+popen-gw\d+)?"
    # tempfile and mktemp end a name with 8 or 10 random characters, before any suffix.
    r"|(?<![A-Za-z0-9])tmp(?:[a-z0-9_]{8}|\.[A-Za-z0-9]{10})(?![A-Za-z0-9])"
)
# The same with a prefix of the caller's, directly in the system's temporary folder.
_IN_TEMPORARY_ROOT = re.compile(r"((?:/tmp|/T|[/\\]Temp)[/\\]+[\w.-]{1,99}?[-_])[a-z0-9_]{8}(?![\w-])")
_UUID = re.compile(r"\b[0-9a-f]{8}(-?)[0-9a-f]{4}\1[47][0-9a-f]{3}\1[89ab][0-9a-f]{3}\1[0-9a-f]{12}\b")
_INSTANT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d\.\d{6}|(?<![\d.])[12]\d{9}\.\d{3,7}(?!\d)")
_VERSION = re.compile(r"\d+\.\d+[\w.+]*")
_SECRET_IN_URL = re.compile(r"(?<=://)[^/\s]+@")
_LEAST_SECONDS = 0.001


def steady(name: str) -> str:
    """A test's id without the addresses, temporary names, UUIDs and times that differ in each process.

    Every other number is kept, since it may tell two tests apart.
    """
    name = _TEMPORARY_FOLDER.sub("<tmp>", _ADDRESS.sub("<address>", name))
    name = _INSTANT.sub("<time>", _UUID.sub("<uuid>", name))
    return _IN_TEMPORARY_ROOT.sub(r"\1<tmp>", name)


def _unit_of(nodeid: str) -> str:
    """What decides a test's shard. Versions are left out, since torch's differs between the sides."""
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
    """Share out the tests whose durations are known: the longest first, each to the emptiest shard."""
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


def split_digest(shards: Mapping[str, int]) -> str:
    """A digest that is equal in shards that found the same tests and shared them out alike."""
    return _hash("\n".join(sorted(f"{shard} {_unit_of(nodeid)}" for nodeid, shard in shards.items())))


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
