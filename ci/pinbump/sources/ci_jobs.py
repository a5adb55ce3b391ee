"""Jobs that are known by their logs, each beside the same job on trunk."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pinbump.model.explanation import LogLine
from pinbump.model.outcomes import Failure, Outcome, TestKey, TestResult
from pinbump.model.results import Fault, JobResult, Pair, State
from pinbump.model.settings import Policy
from pinbump.model.triage import Category, Group, Problem, Row, Triage, Verdict
from pinbump.sources.job_names import partners
from pinbump.sources.junit import SUITE, JUnitSource
from pinbump.sources.logs import JobLog, LogFailure, read_jobs
from pinbump.triage.classify import classify
from pinbump.triage.driver import Source, SourceJob
from pinbump.triage.findings import Finding, about_run
from pinbump.triage.known import Excuses
from pinbump.triage.pairs import with_twins
from pinbump.util import secrets
from pinbump.util.text import count

_ERRORS: TestKey = ("job", "errors")  # all that failed outside any test
# A log names only the tests that fail. This one stands for the others, and is not counted in the report.
_THE_REST = TestResult("job", "rest", Outcome.PASSED)
_FOLDERS = "logs"  # the name of that source, which has a history of its own
_LINKS = 20  # for one cause
_NEXT_STEPS = {
    State.PENDING: "wait for the jobs that have not ended",
    State.CANCELLED: "run the cancelled jobs again",
    State.AWAITING_APPROVAL: "approve the jobs that are waiting",
}


@dataclass(frozen=True)
class CiJob:
    name: str
    log: JobLog
    place: str = ""  # its file, or its page
    trunk: tuple[JobLog, ...] = ()  # the same job, and then its other shards
    passed_once: bool = False  # in another attempt on the same commit
    comes_and_goes: frozenset[TestKey] = frozenset()  # its failures that do so on trunk


def shown_by(log: JobLog, other: JobLog) -> set[TestKey]:
    """The tests that fail in the other log in every way in which they fail in this one."""
    return {
        each.test.key
        for each in classify(_pair(CiJob("", log, trunk=(other,))))
        if each.category is Category.BROKEN_TRUNK
    }


def unexcused(job: CiJob) -> set[TestKey]:
    return {each.test.key for each in classify(_pair(job)) if each.effect is not Verdict.PASS}


def _key(failure: LogFailure) -> TestKey:
    test = secrets.mask_name(failure.test)
    if not test:
        return _ERRORS
    module, _, name = test.partition("::")
    return (module, name) if name else ("", module)


def _tests(log: JobLog) -> dict[TestKey, TestResult]:
    grouped: dict[TestKey, list[LogFailure]] = {}
    for each in log.failures:
        grouped.setdefault(_key(each), []).append(each)
    tests = {}
    for key, found in grouped.items():
        failures = tuple(dict.fromkeys(_masked(each.failure) for each in found))
        label = secrets.mask_name(found[0].test or found[0].step or "the job's output")
        tests[key] = TestResult(*key, Outcome.FAILED, failures, nodeid=label)
    return tests


def _masked(failure: Failure) -> Failure:
    """Secrets are masked before a report shortens the text, which could leave half of one."""
    return replace(
        failure, message=secrets.mask_document(failure.message), text=secrets.mask_document(failure.text)
    )


def _pair(job: CiJob) -> Pair:
    log, now = job.log, _tests(job.log)
    before: dict[TestKey, TestResult] = {}
    for shard in job.trunk:
        for key, test in _tests(shard).items():
            if key not in before:
                before[key] = test
            elif key == _ERRORS:
                before[key] = replace(
                    test, failures=tuple(dict.fromkeys(before[key].failures + test.failures))
                )
    fault = Fault.said(log.why) if log.why else None
    candidate = JobResult(SUITE, log.state, tuple(now.values()), fault)
    pair = Pair(job.name, job.name, candidate, JobResult(SUITE, State.COMPLETED, tuple(before.values())))
    before = {test.key: test for test in with_twins(pair).baseline.tests}
    steps = {_key(each): each.step for each in log.failures}
    for key, test in now.items():
        if job.passed_once or key in job.comes_and_goes:
            # Triage calls a failure flaky if it comes and goes on both sides.
            now[key] = before[key] = replace(test, outcome=Outcome.FLAKY)
        elif key not in before and job.trunk and all(_got_through(each, steps[key]) for each in job.trunk):
            before[key] = TestResult(*key, Outcome.PASSED)
    if log.passed and len(job.trunk) == 1:
        now = {key: replace(test, outcome=Outcome.PASSED, failures=()) for key, test in before.items()}
    tests = (*now.values(), _THE_REST) if log.state is State.COMPLETED else tuple(now.values())
    baseline = replace(pair.baseline, tests=tuple(before.values()))
    return replace(pair, candidate=replace(candidate, tests=tests), baseline=baseline)


def _got_through(trunk: JobLog, step: str) -> bool:
    """Whether trunk ran a step. A job that failed before it, or died in it, says nothing of the rest."""
    if trunk.state is not State.COMPLETED or any(each.failure.crash for each in trunk.failures):
        return False
    ran = {_without_digits(title) for title in trunk.steps}
    return trunk.passed or not step or not ran or _without_digits(step) in ran


def _without_digits(title: str) -> str:
    return "".join(letter for letter in title if not letter.isdigit())


class LogSource(Source):
    def __init__(
        self,
        jobs: Sequence[CiJob],
        policy: Policy,
        name: str = _FOLDERS,
        notes: Sequence[str] = (),
        junit: JUnitSource | None = None,  # other jobs of the same folders
    ) -> None:
        self.policy, self._name, self._notes, self._junit = policy, name, notes, junit
        # Red jobs come first, so that a report which is shortened keeps them.
        ordered = sorted(jobs, key=lambda job: (not job.log.failures, job.log.passed, job.name))
        self._jobs = {job.name: job for job in ordered}

    def rows(self) -> Iterator[tuple[Row, list[SourceJob]]]:
        for job in self._jobs.values():
            yield Row(job.name, "candidate", ()), [SourceJob(_pair(job))]
        yield from self._junit.rows() if self._junit else ()

    def extent(self) -> str:
        others = f", and {self._junit.extent()} by JUnit" if self._junit else ""
        return f"compared {count(len(self._jobs), 'job')} from logs{others}"

    def about_run(self, pairs: Sequence[Pair], found: Sequence[Finding], excuses: Excuses) -> list[Finding]:
        if self._junit:
            return self._junit.about_run(pairs, found, excuses)
        if self._name == _FOLDERS and not any(job.trunk for job in self._jobs.values()):
            return [
                about_run("no job has a log on both sides", next_step="name a folder of logs for each side")
            ]
        if not any(pair.candidate.tests for pair in pairs) and all(each.known for each in found):
            return [about_run("no job ran to its end", next_step="run the jobs")]
        return []

    def describe(self, triage: Triage) -> Triage:
        triage = self._junit.describe(triage) if self._junit else triage
        notes = list(self._notes)
        if skipped := sum(job.log.state is State.DESELECTED for job in self._jobs.values()):
            notes.append(f"GitHub skipped {count(skipped, 'job')}, and what is skipped examines nothing")
        for job in self._jobs.values():
            unread = [each.why for each in job.trunk if each.why]
            if job.log.failures and not job.passed_once and (unread or not job.trunk):
                notes.append(
                    f"{job.name} has no baseline to be compared with: {(*unread, 'trunk did not run it')[0]}"
                )
        grid = []
        for row in triage.grid:
            if known := self._jobs.get(row.cell):
                row = replace(row, squares=(replace(row.squares[0], passed=int(known.log.passed)),))
            grid.append(row)
        tests = []
        for test in triage.tests:
            if test.category is Category.FLAKY and (known := self._jobs.get(test.job)):
                why = "another attempt passed" if known.passed_once else "it comes and goes on trunk"
                test = replace(test, note=why, attempts="")
            tests.append(test)
        completed = sum(job.log.state is State.COMPLETED for job in self._jobs.values())
        return replace(
            triage,
            source=self._name,
            sentence=f"{triage.sentence.partition(self.extent())[0]}{self.extent()}.",
            next_step=triage.next_step and self._next_step(triage),
            notes=(*notes, *triage.notes),
            grid=tuple(grid),
            tests=tuple(tests),
            judged=triage.judged - completed,
            causes=tuple(replace(group, logs=self._lines_of(triage, group)) for group in triage.causes),
            problems=tuple(replace(each, logs=self._logs_of(each)) for each in triage.problems),
        )

    def _next_step(self, triage: Triage) -> str:
        for problem in triage.problems:
            if problem.effect is Verdict.INCONCLUSIVE and problem.cells and problem.cells[0] in self._jobs:
                return _NEXT_STEPS.get(problem.state or State.MISSING, "run the jobs with problems again")
        return triage.next_step

    def _lines_of(self, triage: Triage, group: Group) -> tuple[LogLine, ...]:
        """Where each job's log first shows the cause."""
        lines: dict[str, LogLine] = {}
        for test in (triage.tests[place] for place in group.tests):
            if len(lines) < _LINKS and test.job not in lines and (job := self._jobs.get(test.job)):
                found = [each for each in job.log.failures if _key(each) == (test.classname, test.name)]
                if test.category is Category.CHANGED:
                    changed = (
                        each for each in classify(_pair(job)) if each.test.key == (test.classname, test.name)
                    )
                    new = {failure for each in changed for failure in each.failures}
                    found = [each for each in found if _masked(each.failure) in new]
                if found:
                    lines[job.name] = LogLine(job.name, job.place + found[0].anchor, found[0].line)
        return tuple(lines.values())

    def _logs_of(self, problem: Problem) -> tuple[LogLine, ...]:
        jobs = [self._jobs[cell] for cell in problem.cells[:_LINKS] if cell in self._jobs]
        return tuple(LogLine(job.name, job.place) for job in jobs if job.place)


def logs_in(folder: Path, junit: Mapping[str, JobResult]) -> dict[str, CiJob]:
    """Beside JUnit files, a log of the same job is passed over, and so is a file that is no log."""
    jobs: dict[str, CiJob] = {}
    for file in sorted(folder.rglob("*")):
        name = file.relative_to(folder).with_suffix("").as_posix()
        if file.suffix.lower() in (".log", ".txt") and not file.is_dir() and name not in junit:
            logs = read_jobs(file)
            for log in (each for each in logs if each.is_recognized or not junit):
                own = _in_file(name, log) if logs[1:] else name
                while own in jobs:
                    own += file.suffix
                jobs[own] = CiJob(own, log, file.as_posix())
    return jobs


def _in_file(name: str, log: JobLog) -> str:
    return f"{name} / {log.name}"


def _named_as(jobs: Mapping[str, CiJob], others: Mapping[str, CiJob]) -> dict[str, CiJob]:
    """`gh run view --log-failed` may write one job on this side, and several on the other."""
    names = {name: whole for name, job in jobs.items() if (whole := _in_file(name, job.log)) in others}
    return {names.get(name, name): replace(job, name=names.get(name, name)) for name, job in jobs.items()}


def paired(baseline: Mapping[str, CiJob], candidate: Mapping[str, CiJob]) -> list[CiJob]:
    """The candidate's jobs, and a missing one for each of the baseline's that none of them replaces."""
    baseline, candidate = _named_as(baseline, candidate), _named_as(candidate, baseline)
    jobs, replaced = [], set(candidate)
    for name, job in candidate.items():
        names = partners(name, candidate, baseline)
        replaced.update(names if name not in baseline else ())
        jobs.append(replace(job, trunk=tuple(baseline[each].log for each in names)))
    absent = JobLog(State.MISSING, "the candidate has no file for this job")
    return jobs + [CiJob(name, absent) for name in baseline if name not in replaced]
