"""The experiments on one failure. Every trial is a job."""

import json
import math
import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pinbump.causes import cause_of
from pinbump.causes.frames import frames_in
from pinbump.explain.changes import CodeChange
from pinbump.explain.explainer import Explainer
from pinbump.explain.suspects import WhatRan, graphs_diff, link_needs, suspect_of, to_try
from pinbump.incell.pinbump_trials.search import (  # type: ignore[import-not-found]
    BREAKS,
    FAILS,
    PASSES,
    Found,
    Trial,
    smallest_passing,
    with_needs,
)
from pinbump.model.cells import Cell
from pinbump.model.companions import is_of_torchs_build
from pinbump.model.explanation import Ending, Experiment, Explanation
from pinbump.model.outcomes import Failure, Outcome
from pinbump.model.results import JobResult, State
from pinbump.model.settings import Suite
from pinbump.model.specs import JobSpec
from pinbump.pipeline.confirm.explaining import companions_in
from pinbump.pipeline.lab import Lab
from pinbump.pipeline.questions import Unexplained, stored
from pinbump.pipeline.sampling import PairSample
from pinbump.sources.runs import package_differences
from pinbump.util import secrets
from pinbump.util.notes import notes_in
from pinbump.util.text import count, one_line

# A trial has hung once it takes so many times as long as the test did, and so many seconds more.
_PATIENCE, _GRACE = 4, 30
_SCRIPT_TITLE = "# This passes on torch {}, and fails on torch {}.\n"
_COLLECT_ENV = (
    "import os, pinbump_start; from torch.utils.collect_env import get_pretty_env_info as info; "
    "pinbump_start.note(os.environ['PINBUMP_TRIAL_NOTES'], ('environment', info()))"
)


class OutOfTime(Exception):
    pass


@dataclass
class Shared:
    """What the questions of one call have in common."""

    lab: Lab
    deadline: float
    proven: dict[str, list[CodeChange]] = field(default_factory=dict)  # by cell
    environments: dict[str, str] = field(default_factory=dict)  # what collect_env says, by cell


class Inquiry:
    """The experiments on one question."""

    def __init__(self, shared: Shared, question: Unexplained, cell: Cell, explainer: Explainer) -> None:
        self._shared, self._question, self._lab = shared, question, shared.lab
        self._sample = PairSample(shared.lab, cell, question.suite)
        self._candidate, self._baseline = cell, self._sample.baseline
        self._torches, self._sides = explainer.torches, explainer.sides
        self._found = stored(shared.lab, question)
        test = question.test
        reruns = [each for each in self._sample.pair.candidate.reruns if not each.on_baseline]
        again = [(each.in_context, t) for each in reruns for t in each.tests if test and t.key == test.key]
        self._in_context = any(in_context for in_context, _ in again)
        self._is_steady = not any(t.passed for in_context, t in again if in_context == self._in_context)
        self._gist = ""  # of the error, as the cell words it
        self._graphs: list[str] = []  # the candidate's, until they have been compared
        self._forks = 0

    @property
    def _limit(self) -> float:
        """For one trial, in seconds. One that passes goes on past the failure, as the baseline did."""
        test, before = self._question.test, self._sample.pair.baseline
        passing = next((each for each in before.tests if test and each.key == test.key), before)
        failing = [job.seconds for attempt in self._sample.attempts[:1] for job in attempt]
        return (failing[0] + passing.seconds) * _PATIENCE + _GRACE if failing else math.inf

    def steps(self) -> Iterator[Explanation]:
        done = self._found.experiment
        if not done or done.ending in (Ending.UNFINISHED, Ending.NOT_REPEATED):
            yield from self._find_cause()
            done = self._found.experiment
        if done and done.ending is not Ending.NOT_REPEATED:
            if done.ending in (Ending.PROVEN, Ending.COMPILED):
                self._write_for_upstream()
            if done.ending is Ending.PROVEN and self._graphs:
                yield self._found
                self._list_baseline()
            yield replace(self._found, experiment=replace(done, is_complete=True))

    def _conclude(
        self, ending: Ending, names: Sequence[str] = (), tried: int = 0, **more: Any
    ) -> Explanation:
        test = self._question.test
        jobs = [job for attempt in self._sample.attempts for job in attempt]
        done = Experiment(
            ending,
            (test.nodeid or test.name) if test else "",
            tuple(names),
            tried,
            trials=len(jobs) + self._forks,
            seconds=round(sum(job.seconds for job in jobs), 1),
            is_complete=not self._is_steady,
        )
        if ending not in (Ending.UNFINISHED, Ending.NOT_REPEATED):
            more = {"suspects": ()} | more  # one that was only read off the traceback
        self._found = replace(self._found, experiment=done, comparison=self._found.comparison or self._sides)
        self._found = replace(self._found, **more)
        return self._found

    def _find_cause(self) -> Iterator[Explanation]:
        moved, libraries = self._moved_packages(), self._broken_libraries()
        if named := [each for each in libraries if each.rpartition("/")[2] in self._question.title]:
            yield self._conclude(Ending.LIBRARY, named)
            return
        if not (self._torches.differ or moved or libraries):
            yield self._conclude(Ending.COMPILED)
            return
        self._say("listing what runs")
        outcome, notes = self._trial(self._candidate, "list") if self._is_steady else (PASSES, [])
        if outcome != FAILS:
            yield self._conclude(Ending.NOT_REPEATED)
            return
        new = WhatRan.of(notes)
        self._gist, self._graphs = new.failure, new.graphs
        if found := self._try_packages(moved) or self._try_likely(new) or self._try_libraries(libraries):
            yield found
            return
        if old := self._list_baseline():
            yield from self._search(old, new)
        else:
            yield self._conclude(Ending.NOT_REPEATED)

    def _list_baseline(self) -> WhatRan | None:
        """What runs there, if the test passes. The graphs that it exports are compared."""
        self._say("listing what runs on the baseline")
        new_graphs, self._graphs = self._graphs, []
        outcome, notes = self._trial(self._baseline, "list")
        old = WhatRan.of(notes)
        self._found = replace(
            self._found, graph_diff=secrets.mask_document(graphs_diff(old.graphs, new_graphs))
        )
        return old if outcome == PASSES else None

    # What else moved

    def _moved_packages(self) -> list[str]:
        """The baseline's version of each, as a requirement."""
        old, new = (self._lab.ledger.results[each.id].installed for each in (self._baseline, self._candidate))
        moved = package_differences(old.packages, new.packages) if old and new else {}
        companions = companions_in(self._lab, self._candidate)
        return [
            f"{name}=={before}"
            for name, (before, _) in moved.items()
            if before and not is_of_torchs_build(name) and name not in companions
        ]

    def _try_packages(self, moved: Sequence[str]) -> Explanation | None:
        """One whose old version the new torch cannot work with breaks the test, and is left out."""

        def attempt(chosen: list[int]) -> Trial:
            packages = tuple(moved[place] for place in chosen)
            self._say(f"trying {', '.join(packages)}")
            return Trial(self._trial(self._candidate, packages=packages)[0])

        smallest = smallest_passing([range(len(moved))], attempt).smallest
        return self._conclude(Ending.PACKAGE, [moved[place] for place in smallest]) if smallest else None

    def _broken_libraries(self) -> list[str]:
        """Those that do not link on the candidate alone."""
        old, new = (
            [
                test.name
                for job in self._lab.ledger.results[cell.id].jobs
                for test in job.tests
                if test.explains
            ]
            for cell in (self._baseline, self._candidate)
        )
        return [name for name in new if name not in old and not self._question.script]

    def _try_libraries(self, libraries: Sequence[str]) -> Explanation | None:
        """A library explains the failure if the baseline fails so too when that cannot be loaded."""

        def attempt(chosen: list[int]) -> Trial:
            files = [libraries[place].rpartition("/")[2] for place in chosen]
            self._say(f"trying the baseline without {', '.join(files)}")
            outcome = self._trial(self._baseline, unloadable=files)[0]
            return Trial({FAILS: PASSES, PASSES: FAILS}.get(outcome, BREAKS))

        smallest = smallest_passing([range(len(libraries))], attempt).smallest
        return self._conclude(Ending.LIBRARY, [libraries[place] for place in smallest]) if smallest else None

    # torch's own changes

    def _try_likely(self, new: WhatRan) -> Explanation | None:
        """A new check that raised the error, or a change that has had other symptoms, needs no search."""
        suspected = (
            change
            for suspect in self._found.suspects
            for change in self._torches.changes_in(suspect.file)
            if change.name == suspect.function
        )
        proven = self._shared.proven.get(self._candidate.id, ())
        for change in dict.fromkeys([*suspected, *(each for each in proven if new.ran(each.file, each.new))]):
            if change not in proven:
                link_needs(self._torches.changes_in(change.file))
            changes = _with_needed([change])
            self._say(f"trying the baseline's {change.name}")
            if all(self._put_back(changes, [0]).outcome == PASSES for _ in range(2)):
                return self._proven(changes, Found((0,)))
        return None

    def _search(self, old: WhatRan, new: WhatRan) -> Iterator[Explanation]:
        failure = self._question.failure or Failure("")
        frames = frames_in(failure.text.splitlines())
        likeliest = to_try(self._torches, old, new, frames, cause_of(failure).headline)
        changes = _with_needed([change for group in likeliest for change in group])
        groups = [[changes.index(change) for change in group] for group in likeliest]
        among = sum(map(len, groups))
        forked = None
        if among:
            self._say(f"searching among {count(among, 'change')}")
            modules = [*new.modules, *(name for name in old.modules if name not in new.modules)]
            orders: dict[str, Any] = {"groups": groups, "modules": modules, "seconds": self._limit}
            notes = self._trial(self._candidate, "search", changes=_orders(changes), **orders)[1]
            self._forks = sum(note[0] == "trial" for note in notes)
            forked = next((Found(*note[1:]) for note in notes if note[0] == "found"), None)
        found = forked or Found(())
        # A fork patches modules that have been imported. A fresh process compiles them with the old code.
        if among and not (found.smallest and self._put_back(changes, found.smallest).outcome == PASSES):
            yield self._conclude(Ending.UNFINISHED, tried=among - len(found.left_out) if forked else 0)
            self._say("searching with a fresh process for each trial")
            left_out = found.left_out
            groups = [[place for place in group if place not in left_out] for group in groups]
            files = [change.file for change in changes]
            if forked:  # they found nothing, so one trial of all the rest will most likely settle it
                groups = [[place for group in groups for place in group]]
            found = smallest_passing(groups, lambda chosen: self._put_back(changes, chosen), files)
            found = found._replace(left_out=(*left_out, *found.left_out))
            if found.smallest and self._put_back(changes, found.smallest).outcome != PASSES:
                yield self._conclude(Ending.NOT_REPEATED)
                return
        if found.smallest:
            yield self._proven(changes, found)
        elif self._passes_under_the_old_number():
            yield self._conclude(Ending.VERSION)
        else:
            names = [changes[place].name for place in sorted(found.left_out)]  # the likeliest first
            yield self._conclude(Ending.COMPILED, names, among - len(names))

    def _passes_under_the_old_number(self) -> bool:
        version = self._sides.baseline.version
        self._say(f"trying the version number {version}")
        return all(self._trial(self._candidate, version=version)[0] == PASSES for _ in range(2))

    def _proven(self, changes: Sequence[CodeChange], found: Found) -> Explanation:
        if len(found.smallest) == 1:
            self._shared.proven.setdefault(self._candidate.id, []).append(changes[found.smallest[0]])
        smallest = [place for place in found.smallest if place not in found.fittings]
        suspects = tuple(suspect_of(changes[place], self._sides) for place in smallest)
        fittings = [changes[place].name for place in found.fittings]
        announced = self._found.announced or any(changes[place].was_announced for place in smallest)
        return self._conclude(Ending.PROVEN, fittings, suspects=suspects, announced=announced)

    def _put_back(self, changes: Sequence[CodeChange], chosen: Sequence[int]) -> Trial:
        orders = _orders(changes)
        outcome, notes = self._trial(self._candidate, changes=orders, put_back=with_needs(chosen, orders))
        return Trial(outcome, next((note[2] for note in notes if note[0] == "ended"), None))

    # For upstream

    def _write_for_upstream(self) -> None:
        """Add the call that raises, a script of it, and what collect_env says."""
        site, cell = self._torches.new.site, self._candidate
        has_compiled_code = any(file.suffix in (".so", ".pyd") for file in site.glob("torch/*"))
        if self._question.script or self._found.announced or not (has_compiled_code or self._torches.differ):
            return
        self._say("writing a script of the failing call")
        calls = [note[1:] for note in self._trial(cell, "script")[1] if note[0] == "call"]
        self._found = replace(self._found, call=secrets.mask_document(calls[0][0]) if calls else "")
        for _, script, gist in calls:
            if script and secrets.mask_document(script) == script and self._reproduces(script, gist):
                title = _SCRIPT_TITLE.format(self._sides.baseline.version, self._sides.candidate.version)
                self._found = replace(self._found, script=title + script, requirements=())
                break
        known = self._shared.environments
        if cell.id not in known and (site / "torch/utils/collect_env.py").exists():
            notes = self._run_program(cell, _COLLECT_ENV)[1]
            known[cell.id] = next((note[1] for note in notes if note[0] == "environment"), "")
        self._found = replace(self._found, environment=secrets.mask_document(known.get(cell.id, "")))

    def _reproduces(self, script: str, gist: str) -> bool:
        if not _has_passed(self._run_program(self._baseline, script)[0]):
            return False
        notes = self._run_program(self._candidate, script)[1]
        return [note[1] for note in notes if note[0] == "ended"] == [gist]

    # Running one job

    def _say(self, what: str) -> None:
        self._lab.progress.say(f"Explaining {one_line(self._question.title, 70)}: {what}")

    def _trial(
        self, cell: Cell, task: str = "trial", packages: tuple[str, ...] = (), **orders: object
    ) -> tuple[str, list[Any]]:
        """Run the test, and say whether it passes, fails as it did, or breaks."""
        question, test = self._question, self._question.test
        orders |= {"task": task, "failure": self._gist}
        if question.script:
            result, notes = self._run_program(cell, question.script, packages, **orders)
            has_raised = any(note[0] == "ended" for note in notes) or result.fault
            return PASSES if _has_passed(result) else BREAKS if has_raised else FAILS, notes
        if not (job := self._lab.job(cell, question.suite)):
            return BREAKS, []
        if test and test.nodeid:
            before = self._sample.context(cell, [test.key]) if self._in_context else []
            nodeids = dict.fromkeys(each.nodeid for each in (*before, test))
            job = job.rerun_of(tuple(nodeids), in_context=self._in_context)
        if test and test.classname not in ("", job.suite.kind, "python"):  # not a module or a program
            orders["test"] = test.name
        result, notes = self._run(replace(job, packages=packages), orders)
        failures: Sequence[Failure] = (result.fault.failure,) if result.fault else ()
        if test:
            again = self._sample.as_rerun(cell, result, [test], in_context=self._in_context).tests
            if again and again[0].outcome is Outcome.PASSED:
                return PASSES, notes
            failures = again[0].failures if again else ()
        elif result.state is State.COMPLETED and result.tests:
            return PASSES, notes
        is_same = question.failure and _gist(question.failure) in map(_gist, failures)
        return FAILS if is_same else BREAKS, notes

    def _run_program(
        self, cell: Cell, source: str, packages: tuple[str, ...] = (), **orders: object
    ) -> tuple[JobResult, list[Any]]:
        """As a file outside the project, so that it can import nothing of the project's."""
        job = self._lab.job(cell, self._question.suite)
        with tempfile.TemporaryDirectory(prefix="pinbump-", ignore_cleanup_errors=True) as scratch:
            (file := Path(scratch, "repro.py")).write_text(source, "utf-8")
            suite = Suite(
                self._question.suite, "command", ("python", str(file)), env=job.suite.env if job else {}
            )
            return self._run(JobSpec(self._lab.scope.spec(cell), suite, packages=packages), orders)

    def _run(self, job: JobSpec, orders: dict[str, object]) -> tuple[JobResult, list[Any]]:
        left = self._shared.deadline - time.monotonic()
        if left <= 0:
            raise OutOfTime
        limit = min(left, job.suite.job_timeout, math.inf if orders.get("task") == "search" else self._limit)
        suite = replace(job.suite, workers=0, job_timeout=limit)
        if orders.get("task") == "search":
            suite = replace(suite, timeout=limit)
        with tempfile.TemporaryDirectory(prefix="pinbump-", ignore_cleanup_errors=True) as name:
            scratch = Path(name)
            (folder := scratch / "notes").mkdir()
            told = {"task": "trial", "test": "", "changes": [], "folder": str(folder), **orders}
            (scratch / "orders.json").write_text(json.dumps(told), "utf-8")
            variables = {"PINBUMP_TRIAL": str(scratch / "orders.json"), "PINBUMP_TRIAL_NOTES": str(folder)}
            job = replace(job, suite=suite, variables=variables, records_calls=False, is_trial=True)
            result = self._sample.add([replace(job, is_rerun=True)])[0]
            if time.monotonic() > self._shared.deadline:
                raise OutOfTime
            return result, list(notes_in(folder))


def _has_passed(program: JobResult) -> bool:
    return bool(program.tests) and all(test.passed for test in program.tests)


def _gist(failure: Failure) -> str:
    """Numbers move when other code is put back, as in the assertion that a test fails on."""
    return re.sub(r"\d+", "", cause_of(failure).key)


def _with_needed(changes: Sequence[CodeChange]) -> list[CodeChange]:
    found = list(changes)
    known = set(found)
    for change in found:
        found += [each for each in change.needs if each not in known]
        known.update(change.needs)
    return found


def _orders(changes: Sequence[CodeChange]) -> list[dict[str, object]]:
    places = {change: place for place, change in enumerate(changes)}
    return [change.orders([places[each] for each in change.needs]) for change in changes]
