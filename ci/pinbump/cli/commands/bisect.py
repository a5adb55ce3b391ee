"""pinbump bisect"""

import sys
from argparse import Namespace

from pinbump.bisect.bisection import Bisection
from pinbump.bisect.bug_report import bug_report, summary
from pinbump.bisect.question import Question, ask
from pinbump.bisect.trials import Trials
from pinbump.cli.commands.common import request_of
from pinbump.pipeline.folder import REPORTS, RunFolder
from pinbump.pipeline.local_machine import reader_for
from pinbump.pipeline.scope import Request, scope_of, shown_path
from pinbump.pipeline.stages import RunContext
from pinbump.report.terminal import inert
from pinbump.util import storage
from pinbump.util.errors import Exit, PinbumpError

ANSWER_FILE, BUG_REPORT_FILE = "bisect.json", "bug-report.md"


def main(args: Namespace) -> Exit:
    question = ask(request_of(args), args.good, args.bad, args.channel)
    # Not a fresh run's folder: reports/latest must keep leading to the report that is being bisected.
    default = question.matrix.project / REPORTS / f"bisect-{question.good.version}-{question.bad.version}"
    folder = RunFolder.at(args.out or default).path
    if not args.out:
        storage.write_text(folder / ".gitignore", "*\n")
    for name in (ANSWER_FILE, BUG_REPORT_FILE):
        (folder / name).unlink(missing_ok=True)
    context = RunContext.open(scope_of(question.matrix, Request()), folder)
    trials = Trials(question, context, reader_for(question.matrix))
    try:
        with context.progress.shown():
            answer = Bisection(question, trials).run()
    except KeyboardInterrupt:
        print("The finished steps are kept. Run the same command again to resume.", file=sys.stderr)
        raise
    storage.write_text(folder / ANSWER_FILE, document := storage.to_json(answer))
    if args.json:
        print(document, end="")
    if answer.problem:
        raise PinbumpError(f"{inert(answer.problem).rstrip('.')}. The logs are in {shown_path(folder)}.")
    options = [*_matrix_options(question), "--from", shown_path(folder)]
    reports = context.machine.redact("\n".join(bug_report(answer, found, options) for found in answer.breaks))
    storage.write_text(folder / BUG_REPORT_FILE, reports)
    if not args.json:
        print(inert("\n".join([*summary(answer), "", reports])), end="")
    print(f"\nBug report: {shown_path(folder / BUG_REPORT_FILE)}", file=sys.stderr)
    return Exit.PASS


def _matrix_options(question: Question) -> list[str]:
    matrix = shown_path(question.matrix.path)
    return [] if matrix == "matrix.yaml" else ["--matrix", matrix]
