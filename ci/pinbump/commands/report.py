"""pinbump report"""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from pinbump.commands.common import conclude
from pinbump.errors import Exit
from pinbump.runs.earlier import find_earlier
from pinbump.runs.folder import REPORTS, RunFolder
from pinbump.runs.merge import merge
from pinbump.runs.pipeline import write_report


def main(args: Namespace) -> Exit:
    if args.out:
        RunFolder.at(args.out).clear_reports()
    merged = merge(args.folders)
    if args.require_all:
        merged = replace(merged, run=replace(merged.run, require_all=True, deselected_cells=()))
    earlier = find_earlier([*args.history, *([] if args.out else [Path(REPORTS)])], merged.run.profile)
    folder = RunFolder.at(args.out) if args.out else RunFolder.fresh(Path.cwd())
    merged.copy_into(folder)
    return conclude(write_report(merged.run, merged.results, folder, earlier), folder)
