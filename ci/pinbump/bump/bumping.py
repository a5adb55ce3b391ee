"""A bump from start to end: propose → edit → prepare in a copy → validate → write."""

import contextlib
import posixpath
import shlex
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pinbump.bump import describe, validation
from pinbump.bump.commands import run_after_bump, say
from pinbump.bump.describe import DESCRIPTION_FILE, DIFF_FILE, SUMMARY_FILE
from pinbump.bump.evidence import Proof
from pinbump.bump.preparing import PreparedBump, Preparer
from pinbump.bump.proposal import Proposal, Proposer, read_moves
from pinbump.bump.remaining import Remaining
from pinbump.bump.stage import open_stage, stage_folder
from pinbump.bump.starting_point import StartingPoint, read_starting_point, with_starter
from pinbump.model.cells import LATEST
from pinbump.model.specs import Request
from pinbump.model.triage import Verdict
from pinbump.pins import plan_edits
from pinbump.pins.mentions import agree
from pinbump.pins.pythons import PYTHONS
from pinbump.pins.rewrites import diff_of, write_all
from pinbump.pipeline.folder import RunFolder, shown_path
from pinbump.pipeline.machine import reader_for
from pinbump.report.terminal import inert, show_blocks
from pinbump.util import git, outputs, secrets, storage
from pinbump.util.decoding import decode
from pinbump.util.errors import Exit, InputError
from pinbump.util.process import Log
from pinbump.util.text import count, one_line

WRITTEN_FILE = "written.json"


@dataclass(frozen=True)
class BumpRequest:
    version: str  # exact, a range or `latest`
    run: Request = field(default_factory=Request)
    channel: str = ""
    commit: str = ""
    python: str = ""
    moves: Sequence[str] = ()  # other packages, as NAME==VERSION
    write: bool = False
    validate: bool = True
    report: Path | None = None
    out: Path | None = None


@dataclass(frozen=True)
class Written:
    """The files that a bump changed, added or removed, by their paths from the repository's root."""

    files: tuple[str, ...]


def run_bump(request: BumpRequest) -> Exit:
    """Prints what it finds. Raises PinbumpError for bad input, and for a change that would not install."""
    _check(request)
    others = read_moves(request.moves)
    if request.out:
        files = (*outputs.BUMP_FILES, *(outputs.RUN_FILES if request.validate and not request.report else ()))
        outputs.remove_outputs(RunFolder.at(request.out, files).path, outputs.BUMP_FILES)
    if request.validate:
        wanted = LATEST if request.channel in ("test", "nightly") else request.version  # PyPI lacks those
        request = replace(request, run=with_starter(request.run, wanted))
    today = read_starting_point(request.run, request.report, validating=request.validate)
    reader = reader_for(today.matrix)
    proposal = Proposer(
        today, reader, request.version, request.channel, request.commit, others, request.python
    ).propose(say)
    if not proposal:
        return _already_current(today, request)
    edits = plan_edits(today.survey, proposal.move)
    preparer = Preparer(today, proposal, edits, reader, checking=request.validate)
    if not edits.changes and not preparer.locks and _is_unmoved(today, proposal):
        return _already_current(today, request)
    return _Bump(request, today, proposal).carry_out(preparer)


def _check(request: BumpRequest) -> None:
    starts_no_run = not request.validate or request.report
    if starts_no_run and (validation.is_narrowed(request.run) or request.run.quick):
        raise InputError(
            "--cell, --suite, -k and --quick narrow a run, and --no-validate and --report start none."
        )
    if request.run.command and not request.validate:
        raise InputError("the command after `--` tests the bump, and --no-validate runs none.")
    if request.python and request.python not in PYTHONS:
        raise InputError(
            f"--python takes a major and a minor version, such as 3.11, not `{one_line(request.python)}`."
        )
    if request.run.base and not request.validate:
        raise InputError("--base names the code that the baseline runs, and --no-validate runs none.")


def _is_pinned_at(today: StartingPoint, version: str) -> bool:
    pinned = today.survey.versions_pinned("torch")
    return bool(pinned) and all(agree(each, version) for each in pinned)


def _is_unmoved(today: StartingPoint, proposal: Proposal) -> bool:
    """If the work tree has the new pin and the baseline's code has not, there is a change to validate."""
    return _is_pinned_at(today, proposal.new.torch) and today.old.version == today.pinned.version


def _already_current(today: StartingPoint, request: BumpRequest) -> Exit:
    print(f"The pin is already current: torch {today.pinned.version or request.version}.")
    return Exit.PASS


@dataclass(frozen=True)
class _Bump:
    request: BumpRequest
    today: StartingPoint
    proposal: Proposal

    def carry_out(self, preparer: Preparer) -> Exit:
        request = self.request
        # A wrong filter is refused before any work is done.
        scope = validation.scope_of_bump(self.today, self.proposal, request.run) if request.validate else None
        if self.today.note:
            say(f"{self.today.note}.")
        evidence, folder = None, request.out
        staging = (
            open_stage(self.today.matrix, request.out) if preparer.needs_stage else contextlib.nullcontext()
        )
        with staging as stage, tempfile.TemporaryDirectory(prefix="pinbump-") as scratch:
            prepared = preparer.prepare(stage, self._log(), Path(scratch))
            _note_secrets_in(prepared)
            remaining = Remaining(self.today, self.proposal, prepared.edits)
            listed = remaining.listed(prepared, stage.project if stage else None)
            if scope and prepared.installs:
                scope = validation.on_stage(scope, prepared.installs, prepared.synced)
                if request.report:
                    evidence = validation.validate_by_report(request.report, scope, prepared.installs)
                else:
                    evidence, folder = validation.validate_by_run(scope, prepared.installs, request.out)
        is_proved = not evidence or evidence.verdict is Verdict.PASS
        if is_proved and request.write and prepared.rewrites:
            return self._write(prepared, remaining, evidence, folder or self._own_folder())
        self._show(prepared, listed, folder or stage_folder(self.today.matrix.project))
        return self._explain_why_not_written(prepared, evidence)

    def _log(self) -> Log:
        """Without --out it goes to the cache, since a refusal leaves nothing in the project."""
        path = (self.request.out or stage_folder(self.today.matrix.project)) / "bump.log"
        path.unlink(missing_ok=True)
        return Log(path)

    def _show(self, prepared: PreparedBump, remaining: list[str], folder: Path) -> None:
        diff = f"# Written by pinbump\n{diff_of(prepared.rewrites)}"
        storage.write_text(folder / DIFF_FILE, secrets.mask(diff))
        storage.write_text(folder / SUMMARY_FILE, describe.in_full(self.proposal, prepared, remaining))
        show_blocks(describe.on_terminal(self.proposal, prepared, remaining))
        print(
            inert(f"\nThe whole diff: {shown_path(folder / DIFF_FILE)} (and the whole lists: {SUMMARY_FILE})")
        )

    def _explain_why_not_written(self, prepared: PreparedBump, evidence: Proof | None) -> Exit:
        if evidence and evidence.verdict is not Verdict.PASS:
            for doubt in evidence.doubts:
                print(inert(f"Not proved: {doubt}."))
            is_regression = evidence.verdict is Verdict.REGRESSION
            out = f" --from {shlex.quote(str(self.request.report or self.request.out))}"
            out = out if self.request.report or self.request.out else ""
            hint = f" `pinbump bisect{out}` finds the first bad wheel." if is_regression else ""
            print(f"Verdict: {evidence.verdict.value}. Nothing was written.{hint}")
            return evidence.verdict.status
        if not prepared.rewrites and _is_pinned_at(self.today, self.proposal.new.torch):
            print(
                f"{_verdict(evidence)}. The pin is already current in the work tree, so nothing was written."
            )
        elif not self.request.write:
            print(f"{_verdict(evidence)}. Nothing was written; --write applies the edits.")
        else:
            print(f"{_verdict(evidence)}, but no pin could be edited. Change those above by hand.")
            return Exit.INCONCLUSIVE
        return Exit.PASS

    def _write(self, prepared: PreparedBump, left: Remaining, evidence: Proof | None, folder: Path) -> Exit:
        matrix = self.today.matrix
        write_all(matrix.project, prepared.rewrites)
        try:
            run_after_bump(matrix, self.proposal, Log(folder / "after_bump.log"))
        finally:
            remaining = left.listed(prepared, matrix.project)
            self._show(prepared, remaining, folder)
            print(f"{_verdict(evidence)}. Wrote {count(len(prepared.rewrites), 'file')}.")
        prefix = git.ask(matrix.project, "rev-parse", "--show-prefix") or ""
        written = Written(tuple(posixpath.normpath(prefix + each.file) for each in prepared.rewrites))
        storage.write_text(folder / WRITTEN_FILE, storage.to_json(written))
        triage = evidence.triage if evidence else None
        text = describe.pull_request(self.proposal, prepared, remaining, triage, matrix.after_bump)
        storage.write_text(folder / DESCRIPTION_FILE, secrets.mask(text))
        say(f"Pull request description: {shown_path(folder / DESCRIPTION_FILE)}")
        return Exit.PASS

    def _own_folder(self) -> Path:
        name = f"bump-{self.proposal.new.torch}"
        folder = RunFolder.in_reports(self.today.matrix.project, name, outputs.BUMP_FILES).path
        outputs.remove_outputs(folder, outputs.BUMP_FILES)
        return folder


def _note_secrets_in(prepared: PreparedBump) -> None:
    """A diff shows the lines beside each edit, even those of a file that git does not have."""
    for rewrite in prepared.rewrites:
        for contents in filter(None, (rewrite.before, rewrite.after)):
            secrets.note_file(decode(contents.data), is_code=not secrets.is_env_file(rewrite.file))


def _verdict(evidence: Proof | None) -> str:
    return "Verdict: pass" if evidence else "Not validated"
