"""Finding by experiment the tests whose parameters or subtests are named anew in each process.

A name that only one side has is lost, unless the baseline itself gives other names when it runs again.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace

from pinbump.model.outcomes import TestKey, TestResult
from pinbump.model.results import Pair
from pinbump.pipeline.sampling import PairSample


def find_varying_names(sample: PairSample) -> None:
    suspects = renamed_functions(sample.pair)
    if not suspects or len(sample.sides) < 2:
        return
    # As they were recorded, before any was given its twin's name.
    recorded = sample.lab.ledger.job(sample.baseline.id, sample.suite) or sample.pair.baseline
    first = [test for test in recorded.tests if test.function in suspects]
    nodeids = list(dict.fromkeys(test.nodeid.partition("[")[0] for test in first))
    again = sample.attempt(sample.baseline, nodeids if all(nodeids) else None)
    before, now = _names(first, suspects), _names(again.tests, suspects)
    on_candidate = _names(sample.pair.candidate.tests, suspects)
    varying = []
    for key in sorted(suspects):
        # A shard or a quick baseline ran only some of the cases, so there may be more now.
        if len(now[key]) >= len(before[key]) and now[key].isdisjoint(before[key] - on_candidate[key]):
            varying.append(key)
    if varying:
        sample.record(replace(sample.pair.candidate, varying=tuple(varying)))


def renamed_functions(pair: Pair) -> set[TestKey]:
    """The functions for which each side has a case or a subtest that the other lacks."""
    tests = (*pair.baseline.tests, *pair.candidate.tests)
    functions = {test.function for test in tests if test.subtests or test.failures or "[" in test.name}
    before, now = _names(pair.baseline.tests, functions), _names(pair.candidate.tests, functions)
    return {key for key in functions if before[key] - now[key] and now[key] - before[key]}


def _names(
    tests: Iterable[TestResult], functions: Collection[TestKey]
) -> dict[TestKey, set[tuple[str, str]]]:
    """For each function, the names of its cases, each with the labels of its subtests."""
    names: dict[TestKey, set[tuple[str, str]]] = {key: set() for key in functions}
    for test in tests:
        if test.function in names:
            labels = ("", *test.subtests, *(failure.subtest for failure in test.failures))
            names[test.function].update((test.name, label) for label in labels)
    return names
