"""Replaying a recording on the baseline's torch and a candidate's, and tracing each change to the project."""

import contextlib
import json
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pinbump.checks.lookups import Unanswered
from pinbump.environment.built import Environment, telling_variables
from pinbump.model.outcomes import Place
from pinbump.model.specs import JobSpec, fingerprint
from pinbump.model.values import UNFINISHED, NotCompared, Recorded, Replayed, TorchChange
from pinbump.pins.files import project_files
from pinbump.util import process, storage
from pinbump.values import reach
from pinbump.values.recording import folder_of, lines_in, why_not_comparable

_NOTEBOOK = "<notebook>"
# No further graph is compiled or exported after so many seconds, or that share of the job's if it is more.
_LEAST_TO_COMPILE, _SHARE_TO_COMPILE = 20, 0.05
_LEAST_TO_REPLAY = 900  # seconds; a limit that was set for a quick suite is not meant for its replay
_MOST_TESTS = 200  # named for one change

Line = dict[str, Any]


@dataclass(frozen=True)
class Replay:
    job: JobSpec  # the baseline's
    recording: Recorded
    baseline: Environment
    candidate: Environment
    seconds: float  # that the job took
    ignore: tuple[str, ...] = ()  # the files that the `api` check leaves out


def replay(wanted: Replay, log: process.Log) -> Replayed | NotCompared:
    cell, project = wanted.candidate.cell.id, wanted.job.cell.project
    if reason := why_not_comparable(wanted.candidate):
        return NotCompared(reason, cell)
    folder = folder_of(wanted.recording, wanted.job.suite.name, wanted.baseline)
    recorded = list(lines_in(*sorted(folder.glob("*.jsonl"))))
    calls = [line for line in recorded if "call" in line]
    for fault in sorted({line["fault"] for line in recorded if "fault" in line}):
        log.write(f"# not recorded: {fault}")
    outcomes = _outcomes(wanted, folder, log) if calls else {}
    if outcomes is None or not folder.is_dir():
        return NotCompared(UNFINISHED, cell)
    for name, line in ((each["call"]["name"], outcomes[each["digest"]]) for each in calls):
        if line["outcome"] not in ("equal", "rounding", "different"):
            log.write(f"# {name}: {line['outcome'].replace('_', ' ')} {line.get('why', '')}")
    counts = Counter(line["outcome"] for line in outcomes.values())
    for origin, name in never_stored(recorded):
        counts["not_stored"] += 1
        log.write(f"# {name}: not stored" + (f", at {origin[0]}:{origin[1]}" if origin else ""))
    places: reach.Lines = {}
    with contextlib.suppress(Unanswered):
        places = reach.places_in(project, wanted.ignore, log)
    changes = changes_of(recorded, outcomes, project)
    return Replayed(
        cell,
        wanted.recording.id,
        dict(counts),
        tuple(each for each in changes if each.kind != "duration"),
        places,
        reach.reached_of(places, project, _seen_lines(recorded)),
        tuple(each for each in changes if each.kind == "duration"),
    )


def never_stored(recorded: Sequence[Line]) -> list[Any]:
    """The origin and name of each call that was left out, unless another of its kind was kept from there."""
    calls = [(line["origin"], line["call"]) for line in recorded if "call" in line]
    kept = {str([origin, call["name"], call["method"]]) for origin, call in calls}
    left_out = {str(line["left_out"]): line["left_out"] for line in recorded if "left_out" in line}
    return [call[:2] for key, call in left_out.items() if key not in kept]


def _outcomes(wanted: Replay, folder: Path, log: process.Log) -> dict[str, Line] | None:
    """By each call's digest. They are kept with the recording, for as long as the candidate is the same."""
    suite, candidate = wanted.job.suite, wanted.candidate
    key = fingerprint(
        candidate.installed and (candidate.installed.torch_sha256, candidate.installed.packages),
        telling_variables(candidate.variables(suite.env)),
    )
    journal = folder / f"{key}.replayed"
    journal.touch()
    deadline = time.monotonic() + max(suite.job_timeout, _LEAST_TO_REPLAY)
    # Only torch's own computing runs here, so nothing needs to be protected from it.
    with tempfile.TemporaryDirectory(prefix="pinbump-", ignore_cleanup_errors=True) as scratch:

        def variables(environment: Environment) -> dict[str, str]:
            (kept := environment.compiled / "replay").mkdir(parents=True, exist_ok=True)
            # Inductor precompiles headers under TMPDIR, and is slow to probe for vector instructions.
            compiled = {
                "TORCHINDUCTOR_CACHE_DIR": str(kept),
                "TMPDIR": str(kept),
                "TORCHINDUCTOR_VEC_ISA_OK": "1",
            }
            return environment.variables(suite.env | compiled)

        orders = Path(scratch, "orders.json")
        told = {"recording": str(folder), "journal": str(journal), "python": str(candidate.python)}
        to_compile = max(_LEAST_TO_COMPILE, wanted.seconds * _SHARE_TO_COMPILE)
        more = {"variables": variables(candidate), "seconds_to_compile": to_compile}
        orders.write_text(json.dumps(told | more), "utf-8")
        command: list[str | Path] = [wanted.baseline.python, "-m", "pinbump_calls.compare", orders]
        # A call that crashes the baseline's process, or hangs it, costs only itself.
        length = -1
        while not any("finished" in line for line in lines_in(journal)):
            if journal.stat().st_size == length or time.monotonic() > deadline:
                journal.unlink()
                return None
            length = journal.stat().st_size
            left = deadline - time.monotonic()
            process.run(command, cwd=Path(scratch), env=variables(wanted.baseline), log=log, timeout=left)
    lines = list(lines_in(journal))
    begun = {line["begun"]: {"outcome": "not_replayed"} for line in lines if "begun" in line}
    return begun | {line["digest"]: line for line in lines if "digest" in line}


def changes_of(recorded: Sequence[Line], outcomes: dict[str, Line], project: Path) -> tuple[TorchChange, ...]:
    """One for each change in torch, with the places and tests of all the calls that showed it."""
    visitors = defaultdict(set)
    for origin, name, test in (line["visit"] for line in recorded if "visit" in line):
        visitors[str(origin), name].add(test)
    met: dict[tuple[str, str], list[tuple[Line, Line]]] = defaultdict(list)
    for line in recorded:
        for change in outcomes[line["digest"]].get("changes", ()) if "call" in line else ():
            met[change["operation"], change["kind"]].append((change, line))
    changes = []
    for found in met.values():
        described = max((change for change, _ in found), key=lambda each: (each["blocks"], "script" in each))
        places = {_place(line["origin"], project) for _, line in found if line["origin"]}
        tests = {test for _, line in found for test in visitors[str(line["origin"]), line["call"]["name"]]}
        more = {"places": sorted(places), "tests": sorted(tests - {""})[:_MOST_TESTS]}
        changes.append(storage.from_plain(described | more, TorchChange))
    return tuple(changes)


def _place(origin: tuple[str, int, str], project: Path) -> Place:
    file, line, text = origin
    if file == _NOTEBOOK and text:
        spellings = {json.dumps(text, ensure_ascii=each)[1:-1] for each in (True, False)}
        for notebook in (name for name in project_files(project, ()) if name.endswith(".ipynb")):
            rows = (project / notebook).read_text("utf-8", "replace").splitlines()
            for number, row in enumerate(rows, 1):
                if any(each in row for each in spellings):
                    return Place(notebook, number)
    return Place(file, line)


def _seen_lines(recorded: Sequence[Line]) -> dict[str, set[int]]:
    seen: dict[str, set[int]] = {file: set() for line in recorded for file in line.get("imported", ())}
    for file, number in (each for line in recorded for each in line.get("lines", ())):
        seen.setdefault(file, set()).add(number)
    return seen
