"""pinbump cell"""

from argparse import Namespace

from pinbump.cli.commands.common import request_of
from pinbump.model.results import State
from pinbump.pipeline.folder import RunFolder, shown_path
from pinbump.pipeline.lab import Lab
from pinbump.pipeline.runs import run_cell
from pinbump.pipeline.scope import load_scope
from pinbump.report.words import job_words
from pinbump.triage.driver import summary_of
from pinbump.util.errors import Exit


def main(args: Namespace) -> Exit:
    """One cell has no verdict. Its status says whether its tests all ran, and all passed."""
    scope = load_scope(request_of(args))
    cell = scope.cell_named(args.cell_id)
    out = args.out or RunFolder.fresh(scope.matrix.project, for_report=False).path
    lab = Lab.open(scope, out)
    result = run_cell(lab, cell)
    squares = [summary_of(job, is_check=job.suite in scope.run.checks) for job in result.jobs]
    for square in squares:
        print(f"{square.suite}: {job_words(square)}")
    print(f"Results: {shown_path(lab.folder.cell(result.cell.id))}")
    selected = [square for square in squares if square.state is not State.DESELECTED]
    if any(square.failed for square in selected):
        return Exit.REGRESSION
    suites = [square for square in selected if square.suite not in scope.run.checks]
    completed = all(square.state is State.COMPLETED for square in selected)
    whole = selected and completed and all(square.passed for square in suites)
    return Exit.PASS if whole else Exit.INCONCLUSIVE
