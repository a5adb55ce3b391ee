"""Bringing the JSON of an older format up to the next. Each function changes its argument in place."""

import shlex
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]


def run_from_format_1(run: Json) -> None:
    """Format 1 recorded -k only as it was typed."""
    run["narrowed"] = bool(_keyword_of(run))


def result_from_format_1(result: Json) -> None:
    """Format 1 gave a job no selection, and a failure no kind."""
    run_from_format_1(result["run"])
    for job in result["jobs"]:
        job["selection"] = {"keyword": _keyword_of(result["run"])}
        for failure in _failures_of(job):
            if failure.pop("crash", False):
                failure["kind"] = "killed" if "SIGKILL" in failure["message"] else "crash"
            elif failure.get("type") == "pinbump" and failure["message"].startswith("timed out"):
                failure["kind"] = "timeout"


def result_from_format_2(result: Json) -> None:
    """Format 2 had a field for deprecations and none for other evidence, and it only counted subtests."""
    for job in result["jobs"]:
        if messages := job.pop("deprecations", None):
            job["evidence"] = {"warnings": [{"text": text, "is_deprecation": True} for text in messages]}
        job["attempts_allowed"] = 2  # any pass on a rerun could excuse a failure
        for test in _tests_of(job):
            passed, skipped = test.pop("passed_subtests", 0), test.pop("skipped_subtests", 0)
            outcomes = ["passed"] * passed + ["skipped"] * skipped
            if outcomes:
                test["subtests"] = {f"#{number}": outcome for number, outcome in enumerate(outcomes, 1)}


def _keyword_of(run: Json) -> str:
    for typed in run.get("filters", ()):
        option, value = shlex.split(typed)
        if option == "-k":
            return value
    return ""


def _failures_of(job: Json) -> Iterator[Json]:
    if job.get("fault"):
        yield job["fault"]["failure"]
    for test in _tests_of(job):
        yield from test.get("failures", ())


def _tests_of(job: Json) -> Iterator[Json]:
    for attempt in (job, *job.get("reruns", ())):
        yield from attempt.get("tests", ())
