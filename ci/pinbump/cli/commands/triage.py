"""pinbump triage"""

import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from pinbump.cli.commands.common import conclude
from pinbump.model.settings import Policy
from pinbump.model.triage import Triage
from pinbump.pipeline.earlier_runs import find_earlier
from pinbump.pipeline.folder import RunFolder, now, today
from pinbump.project.layout import reports_folder
from pinbump.sources.ci_jobs import LogSource, logs_in, paired
from pinbump.sources.junit import JUnitSource, read_jobs
from pinbump.triage.driver import Source, triage_source
from pinbump.triage.history import with_history
from pinbump.util import outputs
from pinbump.util.errors import Exit, InputError


def main(args: Namespace) -> Exit:
    folders = (args.baseline, args.candidate)
    if args.pr is not None and not any(folders):
        return conclude(*of_pull_request(args))
    if not all(folders) or args.pr is not None or args.repo or args.comment:
        raise InputError(
            "give either --baseline and --candidate, or --pr, which --repo and --comment go with."
        )
    return conclude(*_reported(_of_folders(args), args))


def of_pull_request(args: Namespace) -> tuple[Triage, RunFolder]:
    # These are slow to import, and folders do not need them.
    from pinbump.github.api import ApiError
    from pinbump.github.posts import keep_jobs_comment
    from pinbump.github.pull_request_jobs import PullRequestJobs, api_for

    policy, api = _policy(args), api_for(args.repo)
    pull = PullRequestJobs(api, args.pr)
    jobs = pull.jobs()
    triage, folder = _reported(LogSource(jobs, policy, f"pull request {args.pr}", pull.notes()), args)
    if args.comment:
        try:
            print(keep_jobs_comment(api, args.pr, pull.head, triage), file=sys.stderr)
        except ApiError as error:  # the verdict stands
            print(f"No comment was posted. That takes `pull-requests: write`. {error}", file=sys.stderr)
    return triage, folder


def _of_folders(args: Namespace) -> Source:
    policy = _policy(args)
    before, after = read_jobs(args.baseline), read_jobs(args.candidate)
    junit = JUnitSource(before, after, policy)
    jobs = paired(logs_in(args.baseline, before), logs_in(args.candidate, after))
    return LogSource(jobs, policy, junit=junit if before or after else None) if jobs else junit


def _policy(args: Namespace) -> Policy:
    if args.matrix.exists():
        from pinbump.matrix.load import load_policy  # slow to import, and often there is no matrix

        return load_policy(args.matrix, args.profile)
    if args.matrix != Path("matrix.yaml") or args.profile:
        raise InputError(f"{args.matrix} does not exist. Name the file that holds `known` with --matrix.")
    return Policy()


def _reported(source: Source, args: Namespace) -> tuple[Triage, RunFolder]:
    triage = replace(triage_source(source, today()), started=now(), profile=args.profile)
    places = args.history if args.out else [*args.history, reports_folder(Path())]
    triage = with_history(triage, {}, find_earlier(places, triage.profile, triage.source))
    folder = RunFolder.at(args.out, outputs.REPORT_FILES) if args.out else RunFolder.fresh(Path.cwd())
    folder.write_reports(triage)
    return triage, folder
