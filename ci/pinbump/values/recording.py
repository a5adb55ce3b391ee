"""Running a baseline's job under the recorder, without letting the recorder change its result."""

import contextlib
import json
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.version import Version

from pinbump.causes import causes_of
from pinbump.environment.audit import site_folders
from pinbump.environment.built import Environment
from pinbump.model.outcomes import Outcome, TestKey, TestResult
from pinbump.model.results import LEFT_OUT, JobResult, State
from pinbump.model.specs import JobSpec
from pinbump.model.values import NotCompared, Recorded, records_of, with_record
from pinbump.util import secrets, storage

_OLDEST_TORCH = (1, 13)  # the first with a stack of TorchFunctionModes

RunJob = Callable[[JobSpec], JobResult]


def why_not_comparable(environment: Environment) -> str:
    """Found from its files, so that it costs no process."""
    if not any(any(site.glob("torch/lib/*torch_python*")) for site in site_folders(environment.venv)):
        return "the torch of these wheels is a stand-in, which computes nothing"
    if Version(environment.lock.versions["torch"]).release < _OLDEST_TORCH:
        return "calls can be recorded and replayed only from torch 1.13"
    return ""


def folder_of(recording: Recorded, suite: str, environment: Environment) -> Path:
    """It lies in the cell's folder, so it goes when the cell is cleaned or built again."""
    return environment.folder / "calls" / suite / recording.id


def has_its_recording(job: JobResult, environment: Environment) -> bool:
    return all(folder_of(each, job.suite, environment).is_dir() for each in records_of(Recorded, job))


def lines_in(*files: Path) -> Iterator[dict[str, Any]]:
    for file in files:
        with file.open("rb") as lines:
            for line in lines:
                with contextlib.suppress(ValueError):  # a kill or a full disk cut the line
                    yield json.loads(line)


def run_recorded(job: JobSpec, environment: Environment, run: RunJob) -> JobResult:
    """A suite has one recording, which this replaces."""
    if not job.records_calls or job.is_rerun:
        return run(job)
    if reason := why_not_comparable(environment):
        return with_record(run(job), NotCompared(reason))
    recording = Recorded(uuid.uuid4().hex, called_torch=False)
    folder = folder_of(recording, job.suite.name, environment)
    storage.remove(folder.parent)
    storage.private_folder(folder.parent.parent)
    folder.mkdir(parents=True)
    variables = {
        "PINBUMP_CALLS": str(folder),
        "PINBUMP_CALLS_PROJECT": str(environment.workdir),
    }
    plugins = (*job.plugins, "pinbump_calls.startup")
    watched = run(replace(job, variables=job.variables | variables, plugins=plugins))
    _remove_secrets(folder)
    lines = list(lines_in(*folder.glob("*.jsonl")))
    result = _as_without_recorder(_less_the_recorders_time(watched, lines), job, run)
    if result.state in LEFT_OUT:
        return result
    if any("failed_to_start" in line for line in lines):
        return with_record(
            result, NotCompared("the recorder of calls could not start on the baseline's torch")
        )
    callers = {line["visit"][2] for line in lines if "visit" in line}
    over_budget = any("over_budget" in line for line in lines)
    ended_early = any("ended_early" in line for line in lines) or bool(_passed(result) - _passed(watched))
    called_torch = _any_passed(callers, job, result)
    return with_record(result, Recorded(recording.id, called_torch, over_budget, ended_early))


def _passed(result: JobResult) -> set[TestKey]:
    return {test.key for test in result.tests if test.passed}


def _remove_secrets(folder: Path) -> None:
    """Tensors cannot be masked. A file of them that holds a secret goes, and its calls are not replayed."""
    for file in folder.iterdir() if secrets.any_known() else ():
        if not secrets.is_in(file.read_bytes()):
            continue
        if file.suffix == ".jsonl":
            masked = [secrets.mask_json(json.dumps(line) + "\n") for line in lines_in(file)]
            storage.write_text(file, "".join(masked))
        else:
            file.unlink()


def _less_the_recorders_time(result: JobResult, lines: list[dict[str, Any]]) -> JobResult:
    """Or a slow baseline would hide a slow candidate. Where no test has an id, each bears its share."""
    costs: dict[str, float] = defaultdict(float)
    for nodeid, seconds in (cost for line in lines for cost in line.get("costs", ())):
        costs[nodeid] += seconds
    share = sum(costs.values()) / (sum(test.seconds for test in result.tests) or 1)
    tests = []
    for test in result.tests:
        cost = costs[test.nodeid] if test.nodeid else test.seconds * share
        tests.append(replace(test, seconds=round(max(test.seconds - cost, test.seconds / 20), 3)))
    return replace(result, tests=tuple(tests))


def _as_without_recorder(recorded: JobResult, job: JobSpec, run: RunJob) -> JobResult:
    """A failure under the recorder would excuse the candidate's, so it must happen without it too."""
    failed = {test.key: test for test in recorded.tests if test.outcome is Outcome.FAILED}
    if recorded.state in LEFT_OUT or (recorded.state is State.COMPLETED and not failed):
        return recorded
    if recorded.state is State.COMPLETED and all(test.nodeid for test in failed.values()):
        alone = run(job.rerun_of(tuple(test.nodeid for test in failed.values())))
        again = {test.key: test for test in alone.tests if test.key in failed}
        if _causes(again) == _causes(failed):
            # The new tracebacks have no frames of the recorder.
            tests = [
                replace(t, failures=again[t.key].failures) if t.key in again else t for t in recorded.tests
            ]
            return replace(recorded, tests=tuple(tests))
    return run(job)


def _causes(tests: dict[TestKey, TestResult]) -> dict[TestKey, list[str]]:
    return {key: [cause.key for cause in causes_of(test.failures)] for key, test in tests.items()}


def _any_passed(callers: set[str], job: JobSpec, result: JobResult) -> bool:
    """`callers` are the node ids of the tests that called torch, and "" for a call outside any test."""
    if not any(test.passed for test in result.tests):
        return False
    if not job.suite.run_by.selects_tests:
        return bool(callers)
    return bool(callers - {"", *(test.nodeid for test in result.tests if not test.passed)})
