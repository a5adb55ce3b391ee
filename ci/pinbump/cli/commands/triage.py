"""pinbump triage"""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from pinbump.cli.commands.common import conclude
from pinbump.model.settings import Policy
from pinbump.pipeline.earlier_runs import find_earlier
from pinbump.pipeline.folder import RunFolder, now, today
from pinbump.project.layout import reports_folder
from pinbump.sources.junit import JUnitSource, read_jobs
from pinbump.triage.driver import triage_source
from pinbump.triage.history import with_history
from pinbump.util import outputs
from pinbump.util.errors import Exit, InputError


def main(args: Namespace) -> Exit:
    policy = Policy()
    if args.matrix.exists():
        from pinbump.matrix.load import load_policy  # slow to import, and often there is no matrix

        policy = load_policy(args.matrix, args.profile)
    elif args.matrix != Path("matrix.yaml") or args.profile:
        raise InputError(f"{args.matrix} does not exist. Name the file that holds `known` with --matrix.")
    source = JUnitSource(read_jobs(args.baseline), read_jobs(args.candidate), policy)
    triage = replace(triage_source(source, today()), started=now(), profile=args.profile)
    places = args.history if args.out else [*args.history, reports_folder(Path())]
    triage = with_history(triage, {}, find_earlier(places, triage.profile, triage.source))
    folder = RunFolder.at(args.out, outputs.REPORT_FILES) if args.out else RunFolder.fresh(Path.cwd())
    folder.write_reports(triage)
    return conclude(triage, folder)
