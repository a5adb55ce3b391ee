"""pinbump supported"""

import sys
from argparse import Namespace

from pinbump.bisect.listing import Listing
from pinbump.bisect.question import basis_of
from pinbump.bisect.trials import Trials
from pinbump.cli.commands.bisect import BUG_REPORT_FILE, repro_options, searching, write_bug_reports
from pinbump.cli.commands.common import request_of
from pinbump.pipeline.folder import shown_path
from pinbump.pipeline.machine import reader_for
from pinbump.report.terminal import show_blocks
from pinbump.supported.answer import support_blocks, support_of
from pinbump.supported.declared import channel_of, read_declared, releases_in
from pinbump.supported.search import RangeSearch
from pinbump.util import storage
from pinbump.util.errors import Exit
from pinbump.wheels.targets import WheelTarget

ANSWER_FILE = "supported.json"


def main(args: Namespace) -> Exit:
    basis = basis_of(request_of(args))
    matrix, template = basis.matrix, basis.template
    declared = read_declared(matrix.project, WheelTarget.of(template))
    listing = Listing(basis, reader_for(matrix))
    with searching(matrix, args.out, "supported", ANSWER_FILE) as context:
        trials = Trials(basis, context, listing, declared.torch)
        releases = releases_in(declared, template, listing.pythons(channel_of(template)), trials.has_python)
        search = RangeSearch(releases, trials, every_minor=args.every_minor)
        search.run()
    support = support_of(declared, search, args.keyword, args.suites)
    document = storage.to_json(support)
    storage.write_text(context.folder.path / ANSWER_FILE, document)
    if args.json:
        print(document, end="")
    else:
        show_blocks(support_blocks(support, repro_options(context)))
    bisected = search.as_bisection()
    if bisected.breaks:
        write_bug_reports(context, bisected, {})
        print(f"\nBug report: {shown_path(context.folder.path / BUG_REPORT_FILE)}", file=sys.stderr)
    print(f"Logs: {shown_path(context.folder.path)}", file=sys.stderr)
    return support.verdict.status
