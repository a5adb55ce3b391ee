"""pinbump triage"""

from argparse import Namespace
from pathlib import Path

from pinbump.cli.commands.common import conclude
from pinbump.jobs.junit import UnreadableJUnit, read_junit
from pinbump.model.results import Fault, JobResult, State
from pinbump.pipeline.folder import RunFolder, today
from pinbump.triage.folders import SUITE, triage_jobs
from pinbump.util.errors import Exit, InputError


def main(args: Namespace) -> Exit:
    triage = triage_jobs(read_jobs(args.baseline), read_jobs(args.candidate), today())
    folder = RunFolder.at(args.out) if args.out else RunFolder.fresh(Path.cwd())
    folder.write_reports(triage)
    return conclude(triage, folder)


def read_jobs(folder: Path) -> dict[str, JobResult]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name the folder that holds the JUnit XML files.")
    files = (path for path in folder.rglob("*") if path.suffix.lower() == ".xml" and not path.is_dir())
    return {file.relative_to(folder).with_suffix("").as_posix(): _read_job(file) for file in files}


def _read_job(file: Path) -> JobResult:
    try:
        return JobResult(SUITE, State.COMPLETED, read_junit(file))
    except UnreadableJUnit as error:
        return JobResult(SUITE, State.UNREADABLE, fault=Fault.said(str(error)))
