"""pinbump plan"""

import json
import sys
from argparse import Namespace

from pinbump.cli.commands.common import request_of
from pinbump.model.settings import Matrix
from pinbump.pipeline.folder import today
from pinbump.pipeline.machine import reader_for
from pinbump.pipeline.scope import load_scope
from pinbump.report import wheel_plan as views
from pinbump.report.terminal import inert, show_blocks
from pinbump.util.errors import Exit
from pinbump.wheels.calendar import nightly_calendar
from pinbump.wheels.resolve import Resolved, resolve


def main(args: Namespace) -> Exit:
    scope = load_scope(request_of(args))
    if args.calendar:
        return _calendar(scope.matrix, args)
    plan = resolve(scope.matrix, reader_for(scope.matrix), today(), {cell.id for cell in scope.cells})
    unavailable = [
        f"{cell.id}: {plan.cells[cell.id]}"
        for cell in scope.cells
        if not isinstance(plan.cells[cell.id], Resolved)
    ]
    if args.json:
        print(json.dumps(views.plan_json(scope.cells, plan), indent=1))
    else:
        show_blocks(views.plan_blocks(scope.cells, plan))
    for line in (*(unavailable if args.json else ()), *(f"warning: {warning}" for warning in plan.warnings)):
        print(inert(line), file=sys.stderr)
    return Exit.INCONCLUSIVE if unavailable else Exit.PASS


def _calendar(matrix: Matrix, args: Namespace) -> Exit:
    calendar = nightly_calendar(matrix, reader_for(matrix), today(), args.weeks)
    if args.json:
        print(json.dumps(views.calendar_json(calendar), indent=1))
    else:
        show_blocks(views.calendar_blocks(calendar))
    return Exit.INCONCLUSIVE if any(column.outage for column in calendar.columns) else Exit.PASS
