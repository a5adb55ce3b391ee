"""pinbump report"""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from pinbump.cli.commands.common import conclude
from pinbump.pipeline.earlier_runs import find_earlier
from pinbump.pipeline.folder import RunFolder
from pinbump.pipeline.merge import merge, with_deleted_tests
from pinbump.pipeline.runs import write_report
from pinbump.project.layout import reports_folder
from pinbump.util.errors import Exit


def main(args: Namespace) -> Exit:
    if args.out:
        RunFolder.at(args.out).clear_reports()
    merged = merge(args.folders)
    if args.require_all:
        merged = replace(merged, run=replace(merged.run, require_all=True, deselected_cells=()))
    earlier = find_earlier(
        [*args.history, *([] if args.out else [reports_folder(Path())])],
        merged.run.profile,
        merged.run.source,
    )
    folder = RunFolder.at(args.out) if args.out else RunFolder.fresh(Path.cwd())
    merged.copy_into(folder)
    merged = with_deleted_tests(merged, folder, Path())
    for result in merged.results.values():
        folder.write_result(result)
    return conclude(write_report(merged.run, merged.results, folder, earlier), folder)
