"""pinbump bisect, and what `pinbump supported` does alike"""

import contextlib
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping
from pathlib import Path

from pinbump.bisect.answer import Answer
from pinbump.bisect.bisection import Bisection
from pinbump.bisect.bug_report import bug_report, summary
from pinbump.bisect.listing import Listing
from pinbump.bisect.question import ask
from pinbump.bisect.trials import Trials
from pinbump.cli.commands.common import request_of
from pinbump.model.settings import Matrix
from pinbump.model.specs import Request
from pinbump.pipeline.folder import RunFolder, shown_path
from pinbump.pipeline.lab import Lab
from pinbump.pipeline.machine import reader_for
from pinbump.pipeline.scope import scope_of
from pinbump.report.terminal import inert
from pinbump.util import outputs, storage
from pinbump.util.errors import Exit, PinbumpError

ANSWER_FILE, BUG_REPORT_FILE = "bisect.json", "bug-report.md"


def main(args: Namespace) -> Exit:
    question = ask(request_of(args), args.good, args.bad, args.channel)
    basis = question.basis
    listing = Listing(basis, reader_for(basis.matrix))
    name = f"bisect-{question.good.version}-{question.bad.version}"
    with searching(basis.matrix, args.out, name, ANSWER_FILE) as lab:
        trials = Trials(basis, lab, listing, (question.good, question.bad))
        answer = Bisection(question, listing.between(question), trials).run()
    folder = lab.folder.path
    storage.write_text(folder / ANSWER_FILE, document := storage.to_json(answer))
    if args.json:
        print(document, end="")
    if answer.problem:
        raise PinbumpError(f"{inert(answer.problem).rstrip('.')}. The logs are in {shown_path(folder)}.")
    reports = write_bug_reports(lab, answer, basis.scripts)
    if not args.json:
        print(inert("\n".join([*summary(answer), "", reports])), end="")
    print(f"\nBug report: {shown_path(folder / BUG_REPORT_FILE)}", file=sys.stderr)
    return Exit.PASS


@contextlib.contextmanager
def searching(matrix: Matrix, out: Path | None, name: str, answer_file: str) -> Iterator[Lab]:
    # Not a fresh run's folder: reports/latest must keep leading to the report that is being bisected.
    mine = (answer_file, BUG_REPORT_FILE)
    files = (*outputs.RUN_FILES, *mine)
    folder = RunFolder.at(out, files) if out else RunFolder.in_reports(matrix.project, name, files)
    with folder.exclusive():
        outputs.remove_outputs(folder.path, mine)
        lab = Lab.open(scope_of(matrix, Request()), folder.path)
        try:
            with lab.progress.shown():
                yield lab
        except KeyboardInterrupt:
            print("The finished steps are kept. Run the same command again to resume.", file=sys.stderr)
            raise


def repro_options(lab: Lab) -> list[str]:
    """They lead `pinbump repro` to the matrix and to this search's folder."""
    matrix = shown_path(lab.scope.matrix.path)
    named = [] if matrix == "matrix.yaml" else ["--matrix", matrix]
    return [*named, "--from", shown_path(lab.folder.path)]


def write_bug_reports(lab: Lab, answer: Answer, scripts: Mapping[str, str]) -> str:
    reports = [bug_report(answer, found, repro_options(lab), scripts) for found in answer.breaks]
    text = "\n".join(reports)
    storage.write_text(lab.folder.path / BUG_REPORT_FILE, text)
    return text
