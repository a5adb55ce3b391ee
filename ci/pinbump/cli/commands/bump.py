"""pinbump bump"""

import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from pinbump.bump import describe
from pinbump.bump.after_bump import run_after_bump
from pinbump.bump.bump_matrix import bump_matrix
from pinbump.bump.describe import DESCRIPTION_FILE
from pinbump.bump.evidence import Evidence, of_own_run, of_report
from pinbump.bump.proposal import Proposal, Proposer
from pinbump.bump.starting_point import StartingPoint, read_starting_point
from pinbump.cli.commands.common import conclude, request_of
from pinbump.environment.layout import reports_folder
from pinbump.model.triage import Verdict
from pinbump.pins import Edits, apply, plan_edits
from pinbump.pipeline.folder import RunFolder
from pinbump.pipeline.local_machine import reader_for
from pinbump.pipeline.runs import run_matrix
from pinbump.pipeline.scope import Request, Scope, scope_of, shown_path
from pinbump.pipeline.stages import RunContext
from pinbump.report.terminal import inert, show_triage
from pinbump.util import storage
from pinbump.util.errors import Exit, InputError
from pinbump.util.process import Log
from pinbump.util.text import Redactor, count
from pinbump.wheels.index_reader import IndexReader


def main(args: Namespace) -> Exit:
    request = request_of(args)
    narrowed = bool(request.cells or request.suites or request.keyword)
    if narrowed and (args.no_validate or args.report):
        raise InputError("--cell, --suite and -k narrow a run, and --no-validate and --report start none.")
    if args.out:
        # An earlier bump's description must not be taken for this one's.
        (RunFolder.at(args.out).path / DESCRIPTION_FILE).unlink(missing_ok=True)
    today = read_starting_point(request, validating=not args.no_validate)
    reader = reader_for(today.matrix)
    redact = reader.access.redactor()
    proposal = Proposer(today, reader, args.version, args.channel, args.commit).propose(_say)
    edits = plan_edits(today.survey, proposal.move) if proposal else None
    if not proposal or not edits or _is_current(proposal, edits):
        print(f"The pin is already current: torch {today.pin.torch if today.pin else args.version}.")
        return Exit.PASS

    evidence, folder = None, args.out
    if not args.no_validate:
        scope = _scope(today, proposal, replace(request, require_all=not narrowed))
        evidence, folder = _validate(args, scope, proposal, reader)
    _show(proposal, edits, redact)
    if evidence and evidence.verdict is not Verdict.PASS:
        for doubt in evidence.doubts:
            print(inert(f"Not proved: {doubt}."))
        hint = (
            " `pinbump bisect` finds the first bad wheel." if evidence.verdict is Verdict.REGRESSION else ""
        )
        print(f"Verdict: {evidence.verdict.value}. Nothing was written.{hint}")
        return evidence.verdict.status
    said = "Verdict: pass" if evidence else "Not validated"
    if not args.write:
        print(f"{said}. Nothing was written; --write applies the edits.")
        return Exit.PASS
    if not edits.changes:
        print(f"{said}, but no pin could be edited. Change those above by hand.")
        return Exit.INCONCLUSIVE

    folder = folder or _own_folder(today, proposal)
    apply(edits)
    print(f"{said}. Wrote {count(len(edits.files), 'file')}.")
    run_after_bump(today.matrix, proposal, Log(folder / "after_bump.log", redact), _say)
    text = describe.pull_request(
        proposal, edits, evidence.triage if evidence else None, today.matrix.after_bump
    )
    storage.write_text(folder / DESCRIPTION_FILE, redact(text))
    _say(f"Pull request description: {shown_path(folder / DESCRIPTION_FILE)}")
    return Exit.PASS


def _say(line: str) -> None:
    print(inert(line), file=sys.stderr)


def _is_current(proposal: Proposal, edits: Edits) -> bool:
    return not edits.changes and proposal.old is not None and proposal.old.torch == proposal.new.torch


def _scope(today: StartingPoint, proposal: Proposal, request: Request) -> Scope:
    assert proposal.old  # validating without today's pin has been refused
    scope = scope_of(bump_matrix(today.matrix, proposal.old, proposal.new), request)
    left_out = {c.target for c in today.matrix.cells} - {c.target for c in scope.matrix.cells}
    why = f"the matrix has no {proposal.new.channel} candidate there"
    notes = [
        f"Not tested on {accelerator} with Python {python}{system and f' on {system}'}: {why}"
        for accelerator, python, system in sorted(left_out)
    ]
    return replace(scope, run=replace(scope.run, notes=(*scope.run.notes, *notes)))


def _validate(
    args: Namespace, scope: Scope, proposal: Proposal, reader: IndexReader
) -> tuple[Evidence, Path | None]:
    """The evidence, and the folder for the description if the run has one."""
    if args.report:
        evidence = of_report(args.report, scope, proposal, reader)
        show_triage(evidence.triage)
        print()
        return evidence, args.out
    outcome = run_matrix(RunContext.open(scope, args.out))
    conclude(outcome.triage, outcome.folder)
    print()
    if outcome.interrupted:
        raise KeyboardInterrupt
    return of_own_run(outcome, scope, proposal), outcome.folder.path


def _show(proposal: Proposal, edits: Edits, redact: Redactor) -> None:
    parts = ["\n".join(describe.versions(proposal)), edits.diff().rstrip("\n")]
    if lines := describe.left_alone(proposal, edits):
        parts.append("\n  ".join(["Left alone:", *lines]))
    print(inert(redact("\n\n".join(filter(None, parts)))), end="\n\n")


def _own_folder(today: StartingPoint, proposal: Proposal) -> Path:
    """No run took place, so reports/latest is left as it is."""
    folder = RunFolder.at(reports_folder(today.matrix.project) / f"bump-{proposal.new.torch}").path
    storage.write_text(folder / ".gitignore", "*\n")
    (folder / DESCRIPTION_FILE).unlink(missing_ok=True)
    return folder
