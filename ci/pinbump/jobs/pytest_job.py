"""A built-in suite, or the user's own pytest suite."""

import json
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from pinbump.causes import last_error
from pinbump.environment.audit import site_folders
from pinbump.environment.built import Environment
from pinbump.environment.lock import relative_path
from pinbump.jobs.journal import Journal
from pinbump.model.outcomes import Outcome
from pinbump.model.results import Fault, JobResult, State, crash_failure
from pinbump.model.settings import Suite
from pinbump.model.specs import JobSpec
from pinbump.util import process
from pinbump.util.crashes import crash_of
from pinbump.util.platforms import usable_cores
from pinbump.util.text import count

BUILTIN = Path(__file__).parent.parent / "incell" / "suites"
INTERRUPTED = "the run was interrupted"
_NO_TESTS = 5
# pytest is stopped once it has been silent this much longer than any test or import may take.
_STALL_GRACE = 30
_SHORTEST_IMPORT_LIMIT = 60


class Interrupted(KeyboardInterrupt):
    """Carries what a job had finished when the run was interrupted."""

    def __init__(self, job: JobResult) -> None:
        self.job = job


def run_pytest(
    job: JobSpec, environment: Environment, log: process.Log, say: Callable[[str], None]
) -> JobResult:
    suite, keyword, select = job.suite, job.selection.keyword, job.selection.nodeids
    workers = job.cores if suite.workers is None else suite.workers
    with tempfile.TemporaryDirectory(prefix="pinbump-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        options = ["-k", keyword] if keyword else []
        if select is not None:
            workers = min(workers, 1)
            (folder / "select.json").write_text(json.dumps(list(select)), "utf-8")
            options.append(f"--pinbump-select={folder / 'select.json'}")
        options += [
            *("-p", "pinbump_thrift", "-p", "pinbump_output", "-p", "pinbump_journal"),
            *(f"--pinbump-folder={folder}", f"--pinbump-timeout={suite.timeout}"),
            # Even one worker lets a crash be charged to one test.
            *(f"-n{workers}", "--max-worker-restart=1000"),
            # The project's own addopts must not let one failure hide the others, or their causes.
            *("--maxfail=0", "--continue-on-collection-errors", "--tb=short", "--color=no"),
            *("-o", f"cache_dir={folder / 'cache'}"),
        ]
        command, cwd, variables = _invocation(job, environment, folder, workers)
        options += ["-p", "xdist"] if variables.get("PYTEST_DISABLE_PLUGIN_AUTOLOAD") else []
        tidy = partial(_shorten, _long_paths(environment, cwd), log.redact)
        watch = _Watch(folder, max(suite.timeout, _SHORTEST_IMPORT_LIMIT) + _STALL_GRACE, say)
        try:
            finished = process.run(
                [*command, *options],
                cwd=cwd,
                env=variables,
                log=log,
                timeout=suite.job_timeout,
                stalled=watch.stalled,
            )
        except KeyboardInterrupt:
            raise Interrupted(
                JobResult(
                    suite.name, State.CANCELLED, Journal(folder, tidy).results(), Fault.said(INTERRUPTED)
                )
            ) from None
        journal = Journal(folder, tidy)
        journal.charge_deaths(None if finished.timed_out else finished.status, (environment.workdir, BUILTIN))
    tests = journal.results()
    if keyword and finished.status == _NO_TESTS and all(test.outcome is Outcome.SKIPPED for test in tests):
        return JobResult(suite.name, State.DESELECTED)
    state, fault = _ending(suite, finished, journal, watch.gave_up)
    return JobResult(suite.name, state, tests, fault, deprecations=tuple(sorted(journal.deprecations)))


def _invocation(
    job: JobSpec, environment: Environment, folder: Path, workers: int
) -> tuple[list[str | Path], Path, dict[str, str]]:
    suite = job.suite
    threads = {"OMP_NUM_THREADS": str(max(1, usable_cores() // workers))} if workers > 1 else {}
    if suite.kind == "pytest":
        # `python -m` puts the checkout on the path, where it would hide a project installed as a wheel.
        built = any(e.directory and not e.directory.editable for e in environment.lock.entries)
        start = [environment.python.with_name("pytest")] if built else [environment.python, "-m", "pytest"]
        return [*start, *suite.arguments], environment.workdir, threads | environment.variables(suite.env)
    temporary = environment.compiled / "tmp"  # AOTInductor keeps its precompiled headers here
    temporary.mkdir(parents=True, exist_ok=True)
    settings = {
        "PINBUMP_TIER": job.builtin.tier,
        "PINBUMP_MODELS": os.pathsep.join(str(environment.workdir / path) for path in job.builtin.models),
        "PINBUMP_SHIMS": os.pathsep.join(str(environment.workdir / path) for path in job.builtin.shims),
        "PINBUMP_EXECUTORCH": "1" if job.builtin.executorch else "",
        "PYTEST_ADDOPTS": "",
        "PYTEST_PLUGINS": "",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(temporary)),
    }
    arguments = [
        "-c",
        BUILTIN / "pytest.ini",
        "--rootdir",
        BUILTIN,
        "--confcutdir",
        BUILTIN,
        BUILTIN / suite.name,
    ]
    command = [environment.python, "-m", "pytest", *arguments, f"--basetemp={folder / 'tmp'}"]
    # The models are tiny, and the thread count must not differ between the sides: it changes sums.
    return command, folder, {"OMP_NUM_THREADS": "1"} | environment.variables(settings | suite.env)  # type: ignore[return-value]


def _long_paths(environment: Environment, cwd: Path) -> list[tuple[str, str]]:
    """Folders that make a trace long and tell its reader nothing, in both forms that pytest prints."""
    folders = {site: site.name for site in site_folders(environment.venv)} | {BUILTIN: "pinbump/suites"}
    forms = [
        (form, short)
        for folder, short in folders.items()
        for form in (relative_path(folder, cwd), str(folder))
    ]
    return sorted(
        (each for each in forms if each[0].startswith("..") or Path(each[0]).is_absolute()),
        key=lambda each: -len(each[0]),
    )


def _shorten(paths: list[tuple[str, str]], redact: Callable[[str], str], text: str) -> str:
    for long, short in paths:
        text = text.replace(long, short)
    return redact(text)


def _ending(
    suite: Suite, finished: process.Finished, journal: Journal, stalled: bool
) -> tuple[State, Fault | None]:
    if finished.timed_out:
        why = (
            "pytest hung outside any test"
            if stalled
            else f"the job passed its limit of {suite.job_timeout:g} s"
        )
        return State.TIMED_OUT, Fault.said(why, finished.tail)
    if crash := crash_of(finished.status):
        return State.CRASHED, Fault(crash_failure(crash, finished.tail), in_project=not crash.from_outside)
    if journal.crash_at_exit:
        failure = crash_failure(journal.crash_at_exit, finished.tail, " as Python was exiting")
        return State.CRASHED, Fault(failure, in_project=True)
    if not journal.finished and ("while loading conftest" in finished.tail or "Traceback" in finished.tail):
        return State.SETUP_FAILED, Fault.said(last_error(finished.tail), finished.tail, in_project=True)
    failed = any(test.outcome is Outcome.FAILED for test in journal.results())
    if not journal.finished or finished.status not in ((1,) if failed else (0, _NO_TESTS)):
        why = f"pytest ended with exit status {finished.status}: {last_error(finished.tail)}"
        return State.CRASHED, Fault.said(why, finished.tail)
    if unreported := journal.unreported():
        return State.CRASHED, Fault.said(
            f"pytest stopped with {count(unreported, 'test')} not run", finished.tail
        )
    return State.COMPLETED, None


class _Watch:
    """Follows the journal, to show progress and to notice a pytest that has gone silent."""

    def __init__(self, folder: Path, patience: float, say: Callable[[str], None]) -> None:
        self._folder, self._patience, self._say = folder, patience, say
        self._read = self._done = self._total = 0
        self._last_sign = time.time()
        self.gave_up = False

    def stalled(self) -> bool:
        journal = self._folder / "journal.jsonl"
        if journal.exists() and journal.stat().st_size > self._read:
            with journal.open("rb") as file:
                file.seek(self._read)
                for line in iter(file.readline, b""):
                    if line.endswith(b"\n"):
                        self._read += len(line)
                        self._done += b'"when": "teardown"' in line
                        if line.startswith(b'{"event": "collected"'):
                            self._total = len(json.loads(line)["nodeids"])
            self._last_sign = time.time()
            self._say(f"{min(self._done, self._total)}/{self._total}")
        signs = [self._last_sign, *(note.stat().st_mtime for note in self._folder.glob("*.doing"))]
        self.gave_up = time.time() - max(signs) > self._patience
        return self.gave_up
