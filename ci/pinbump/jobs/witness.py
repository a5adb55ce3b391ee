"""What a job's Pythons said of themselves, through incell/pinbump_witness.py.

A command's own account is not enough: it may test another torch, or overwrite its own results.
"""

import os
import tempfile
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

from pinbump.environment.audit import site_folders
from pinbump.environment.built import IN_CELL, Environment
from pinbump.jobs.journal import key_of
from pinbump.jobs.spelling import Spelling
from pinbump.model.outcomes import Failure, FailureKind, Outcome, TestKey, TestResult
from pinbump.model.results import Fault, JobResult, State, own_failure
from pinbump.model.specs import JobSpec
from pinbump.util import storage
from pinbump.util.bytecode import bytecode_folder
from pinbump.util.notes import notes_in

_VARIABLE = "PINBUMP_WITNESS"
# tox hands its own environments only the variables that it is told to.
_TOX_OVERRIDE = ";".join(
    f"{table}.pass_env+={name}"
    for table in ("testenv", "env_run_base", "tool.tox.env_run_base")
    for name in ("PYTHONPATH", "PINBUMP_*")
)


@dataclass(frozen=True)
class Session:
    """One run of pytest or unittest."""

    reports: list[tuple[str, str, str, str, str]]  # a node id, an outcome, a message, a text and a subtest
    status: int
    has_stopped: bool  # at a failure, with tests still to run
    parent: int  # the process that started it, if it was a program of its own

    @property
    def is_the_whole_command(self) -> bool:
        return self.parent == os.getpid()


def run_witnessed(job: JobSpec, environment: Environment, run: Callable[[JobSpec], JobResult]) -> JobResult:
    with tempfile.TemporaryDirectory(prefix="pinbump-", ignore_cleanup_errors=True) as scratch:
        own = environment.variables(job.suite.env)
        (folder := Path(scratch, "notes")).mkdir()
        Path(scratch, "crashes").mkdir()
        bytecode = _own_bytecode(Path(scratch, "bytecode"), environment)
        variables = {
            _VARIABLE: str(folder),
            "PYTHONPATH": os.pathsep.join([str(IN_CELL / "elsewhere"), own["PYTHONPATH"]]),
            "PYTHONPYCACHEPREFIX": str(bytecode),
            "TOX_OVERRIDE": ";".join(filter(None, [own.get("TOX_OVERRIDE"), _TOX_OVERRIDE])),
        }
        result = run(replace(job, variables=variables | job.variables))
        notes = list(notes_in(folder))
        loaded = [(str(fields[0]), f"`{fields[1]}`") for kind, *fields in notes if kind == "torch"]
        loaded += [(file, "a Python of the job") for file in _torches_compiled(bytecode, environment)]
    for file, program in loaded:
        if not _is_the_cells(file, environment):
            why = f"{program} loaded the torch at {file}, not the cell's. Have it use the cell's `python`"
            return JobResult(job.suite.name, State.SETUP_FAILED, fault=Fault.said(why))
    statuses = sorted({fields[0] for kind, *fields in notes if kind == "failed_session"})
    if not statuses:
        return result
    # As a test of its own, it is judged against the baseline, and an old failure cannot hide it.
    failure = own_failure(f"a hook failed pytest's session at its end, with exit status {statuses[0]}")
    return replace(
        result, tests=(*result.tests, TestResult("pytest", "(session)", Outcome.FAILED, (failure,)))
    )


def _own_bytecode(folder: Path, environment: Environment) -> Path:
    """A folder for the job's bytecode. That of the cell and its Python goes on to the shared one.

    What stays here shows another torch even in a Python that a script has cut off from pinbump's hook.
    """
    interpreter = environment.python.resolve().parents[1]
    shared = {storage.cache_folder(), environment.folder, environment.workdir, IN_CELL}
    for file in (file for site in site_folders(environment.venv) for file in site.glob("*.pth")):
        lines = map(Path, file.read_text("utf-8", "replace").splitlines())
        shared.update(line for line in lines if line.is_absolute())
    shared |= {path.resolve() for path in shared}
    shared |= {
        folder for folder in interpreter.glob("lib/python3*") if not any(folder.glob("*-packages/torch"))
    }
    for path in (each for each in shared if shared.isdisjoint(each.parents)):
        bytecode_folder(path).mkdir(parents=True, exist_ok=True)
        (link := folder / path.relative_to(path.anchor)).parent.mkdir(parents=True, exist_ok=True)
        storage.link(link, bytecode_folder(path))
    return folder


def _torches_compiled(bytecode: Path, environment: Environment) -> list[str]:
    """Those outside the cell, and those of any environment that the job made in the project."""
    found = []
    workdir = environment.workdir
    for source, folder in ((Path(bytecode.anchor), bytecode), (workdir, bytecode_folder(workdir))):
        for parent, children, _ in os.walk(folder):
            children[:] = [name for name in children if not storage.is_link(Path(parent, name))]
            if parent.endswith("-packages") and "torch" in children:
                found.append(str(source / Path(parent, "torch").relative_to(folder)))
                storage.remove(Path(parent, "torch"))  # or it would speak against the next job too
    return found


def _is_the_cells(file: str, environment: Environment) -> bool:
    return (environment.workdir / file).resolve().is_relative_to(environment.venv.resolve())


def other_torch_among(files: Collection[str], environment: Environment) -> str:
    """What is wrong with the torches that pytest itself imported, if anything. A mock has no file."""
    for file in sorted(filter(None, files)):
        if not _is_the_cells(file, environment):
            return f"the suite imports the torch at {file}, not the cell's. Check PYTHONPATH and sys.path"
    if files and not any(files):
        return "the suite puts a mock in the place of torch, and never imports the cell's"
    return ""


@dataclass(frozen=True)
class Heard:
    """What the running job's Pythons have said."""

    sessions: list[Session]
    has_stopped: bool  # a session left tests unrun, at a failure or because its process ended
    died: list[tuple[str, Failure]]  # each program that crashed, or that an exception escaped from

    @classmethod
    def of(cls, job: JobSpec) -> "Heard":
        folder = Path(job.variables[_VARIABLE])
        notes = list(notes_in(folder))
        sessions = [Session(*fields) for kind, *fields in notes if kind == "session"]
        has_stopped = notes.count(("began",)) > len(sessions) or any(each.has_stopped for each in sessions)
        died = [(fields[0], Failure("", fields[1])) for kind, *fields in notes if kind == "raised"]
        for file in sorted(folder.with_name("crashes").iterdir()):
            if text := file.read_text("utf-8", "replace"):
                died.append((file.stem, own_failure(text.partition("\n")[0], text, FailureKind.CRASH)))
        return cls(sessions, has_stopped, died)


def tests_of(sessions: Collection[Session], spelling: Spelling) -> dict[TestKey, TestResult]:
    """A test that ran in several sessions has failed if it did in any."""
    endings: dict[TestKey, list[tuple[str, Failure]]] = {}
    for nodeid, outcome, message, text, label in (each for session in sessions for each in session.reports):
        said = Failure(spelling.text(message), spelling.text(text), subtest=spelling.name(label))
        endings.setdefault(key_of(spelling.name(nodeid)), []).append((outcome, said))
    return {key: _test_of(key, found) for key, found in endings.items()}


def _test_of(key: TestKey, endings: list[tuple[str, Failure]]) -> TestResult:
    failed = tuple(dict.fromkeys(said for outcome, said in endings if outcome == "failed"))
    retried = tuple(said for outcome, said in endings if outcome == "rerun")
    subtests: dict[str, Outcome] = {}
    seen: Counter[str] = Counter()
    for outcome, said in endings:
        if said.subtest and outcome in ("passed", "skipped"):
            seen[said.subtest] += 1
            number = f" #{seen[said.subtest]}" if seen[said.subtest] > 1 else ""
            subtests[said.subtest + number] = Outcome(outcome)
    own = [(outcome, said) for outcome, said in endings if not said.subtest]
    if failed:
        return TestResult(*key, Outcome.FAILED, failed, subtests=subtests)
    if any(outcome == "passed" for outcome, _ in own):
        return TestResult(*key, Outcome.FLAKY if retried else Outcome.PASSED, retried, subtests=subtests)
    return TestResult(
        *key, Outcome.SKIPPED, skip_reason=(own or endings)[0][1].text[-200:], subtests=subtests
    )
