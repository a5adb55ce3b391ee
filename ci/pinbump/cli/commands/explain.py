"""pinbump explain"""

import shlex
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from pinbump.cli.commands.common import conclude
from pinbump.model.specs import Request
from pinbump.model.triage import Triage
from pinbump.pipeline.experiments import experiment, on_first_causes
from pinbump.pipeline.folder import TRIAGE_FILE, RunFolder, shown_path
from pinbump.pipeline.lab import Lab
from pinbump.pipeline.questions import open_questions
from pinbump.pipeline.scope import load_scope
from pinbump.project.layout import reports_folder
from pinbump.report.terminal import show_experiments
from pinbump.util import storage
from pinbump.util.errors import Exit, InputError
from pinbump.util.outputs import LATEST
from pinbump.util.text import count


def main(args: Namespace) -> Exit:
    folder = RunFolder((args.run or reports_folder(Path(args.matrix or ".").parent) / LATEST).resolve())
    run = folder.read_run()
    if not (folder.path / TRIAGE_FILE).is_file():
        raise InputError(
            f"{shown_path(folder.path)} has no report. Finish the run with `pinbump run --resume`."
        )
    scope = load_scope(Request(Path(args.matrix or run.matrix_file), from_run=folder.path))
    with folder.exclusive():
        lab = Lab.open(replace(scope, run=run), folder.path)
        lab.ledger.results.update(
            (each.id, found) for each in run.cells if (found := folder.read_result(each.id))
        )
        triage, interrupted = storage.read_json(folder.path / TRIAGE_FILE, Triage), False
        if questions := open_questions(lab, triage):
            triage, interrupted = experiment(lab, triage, questions)
        else:
            print("Nothing is left to explain.", file=sys.stderr)
    status = conclude(triage, folder)
    if interrupted:
        print(
            "Interrupted. What was found is kept, and `pinbump explain` goes on from there.", file=sys.stderr
        )
    return Exit.INTERRUPTED if interrupted else status


def explain_first_causes(lab: Lab, triage: Triage) -> None:
    """The end of a run, whose findings have been printed."""
    if lab.scope.fail_fast:
        return
    triage, left = on_first_causes(lab, triage)
    show_experiments(triage)
    if left:
        command = shlex.join(["pinbump", "explain", shown_path(lab.folder.path)])
        print(f"\nTo go on with {count(left, 'cause')}: {command}", file=sys.stderr)
