"""Which shard a test is in."""

import random

import pytest

from pinbump.causes.versions import steady_name
from pinbump.incell.pinbump_ids import assign_shards, split_digest, steady

IDS = [f"tests/test_{number % 7}.py::test_{number}" for number in range(300)]


@pytest.mark.parametrize("durations", [{}, dict.fromkeys(IDS[:200], 1.0)])
def test_a_tests_shard_does_not_depend_on_the_other_tests(durations):
    shards = assign_shards(IDS, 4, durations)
    assert set(shards.values()) == {1, 2, 3, 4}
    fewer = assign_shards(["new.py::test_new", *reversed(IDS[50:])], 4, dict(reversed(durations.items())))
    assert all(fewer[nodeid] == shards[nodeid] for nodeid in IDS[50:])
    assert split_digest(fewer) != split_digest(shards)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("<function gelu at 0x7f3a9c001d00>", "<function gelu at 0x55d0c8a2b3f0>"),
        ("/tmp/model_ab12cd34/a.pt", "/tmp/model_9h8t9mh7/a.pt"),
        ("/tmp/pytest-of-me/pytest-3/a", "/tmp/pytest-of-you/pytest-14/a"),
        ("<Mock id='140234567890123'>", "<Mock id='139876543210987'>"),
        ("/var/tmp.aB3dE5gH7j/a", "/var/tmp.Zy1xW2vU3t/a"),
        ("tmpab12cd34.pt", "tmp9h8t_mh7.pt"),
        ("torch-2.11.0+cpu", "torch-2.12.0.dev20260101+cu130"),
        ("https://me:token1@host/a", "https://me:token2@host/a"),
    ],
)
def test_ids_that_differ_between_the_sides_share_a_shard(one, other):
    first, second = (assign_shards([f"a.py::test[{value}]"], 9999, {}) for value in (one, other))
    assert list(first.values()) == list(second.values())
    assert split_digest(first) == split_digest(second)


@pytest.mark.parametrize(
    "nodeid",
    [
        "a.py::test[0xff]",
        "a.py::test[0xdeadbeef]",
        "a.py::test[/tmp/small.pt]",
        "a.py::test[data/tmp/a.pt]",
        "tmp_fixtures.py::test[1]",
    ],
)
def test_what_only_looks_unsteady_is_kept(nodeid):
    assert steady(nodeid) == steady_name(nodeid) == nodeid


def test_durations_even_out_the_shards():
    chance = random.Random(1)
    durations = {nodeid: chance.lognormvariate(0, 1.5) for nodeid in IDS}
    shards = assign_shards(IDS, 8, durations)
    longest = max(sum(durations[each] for each in IDS if shards[each] == shard) for shard in range(1, 9))
    assert longest < 1.15 * sum(durations.values()) / 8
    assert split_digest(shards) != split_digest(assign_shards(IDS, 8, {}))
