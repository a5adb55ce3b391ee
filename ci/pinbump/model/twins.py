"""Telling apart JUnit cases that share a classname and a name, and stand in different suites or files.

Only such twins are renamed: `test` becomes `test.(encoder)`, by whatever differs between their places.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pinbump.model.outcomes import CasePlace, TestKey, TestResult

Tests = tuple[TestResult, ...]

_PARTS = ("suite", "source", "report")
_STAMP = re.compile(r"\d{6,}")  # a time or a process id, which the other side will not share
_COLLECTION_FAILURE = "collection failure"


def join_files(by_file: Mapping[str, Tests]) -> Tests:
    """The tests of one command, from the files that it wrote."""
    tests, broken_modules = [], set()
    for file, found in by_file.items():
        for test in found:
            # Every run of pytest meets the same broken module, which triage knows by its name.
            if test.failures and test.failures[0].message == _COLLECTION_FAILURE:
                if test.key in broken_modules:
                    continue
                broken_modules.add(test.key)
            tests.append(replace(test, case_place=replace(test.case_place or CasePlace(), report=file)))
    return name_twins(tuple(tests))[0]


def name_twins(*sides: Tests) -> list[Tests]:
    """Each side's tests. Where any side has twins, they are named in the same way on every side."""
    telling: dict[TestKey, list[str]] = {}
    for places in _twins_of(sides):
        for key, found in places.items():
            telling[key] = _telling_parts(found, telling.get(key, []))
    if not telling:
        return list(sides)
    return [_renamed(tests, telling) for tests in sides]


def named_alike(one: Tests, other: Tests) -> list[Tests]:
    """Name the twins of two sides that were read apart. A test may have a twin on only one side."""
    for test in (*one, *other):
        if test.case_place and test.case_place.mark:
            return name_twins(one, other)
    return [one, other]


def _plain_key(test: TestResult) -> TestKey:
    if test.case_place and test.case_place.mark:
        return (test.classname.removesuffix(test.case_place.mark), test.name)
    return test.key


def _twins_of(sides: Sequence[Tests]) -> list[dict[TestKey, list[CasePlace]]]:
    twins = []
    for tests in sides:
        keys = Counter(map(_plain_key, tests))
        places: dict[TestKey, list[CasePlace]] = {}
        if len(keys) < len(tests):
            for test in tests:
                if test.case_place and keys[_plain_key(test)] > 1:
                    places.setdefault(_plain_key(test), []).append(test.case_place)
        twins.append(places)
    return twins


def _telling_parts(places: list[CasePlace], parts: list[str]) -> list[str]:
    """Extend `parts` by as few parts of a place as it takes to tell these places apart."""
    for part in _PARTS:
        more = [each for each in _PARTS if each in parts or each == part]
        if len({_label(place, more) for place in places}) > len({_label(place, parts) for place in places}):
            parts = more
    return parts


def _label(place: CasePlace, parts: Sequence[str]) -> str:
    return _STAMP.sub("N", ", ".join(getattr(place, part) for part in parts))


def _renamed(tests: Tests, telling: Mapping[TestKey, list[str]]) -> Tests:
    seen: Counter[tuple[TestKey, str]] = Counter()
    renamed = []
    for test in tests:
        key = _plain_key(test)
        if key in telling and test.case_place:
            label = _label(test.case_place, telling[key])
            seen[key, label] += 1
            if seen[key, label] > 1 or not label:  # nothing but their order tells them apart
                label = f"{label} #{seen[key, label]}".lstrip()
            mark = f".({label})" if key[0] else f"({label})"
            test = replace(test, classname=key[0] + mark, case_place=replace(test.case_place, mark=mark))
        renamed.append(test)
    return tuple(renamed)
