"""The steps of pinbump's GitHub workflows."""

import argparse
import re
from pathlib import Path

from pinbump.cli.arguments import options


def add_commands(add: options.AddCommand) -> None:
    github = add("github", "the steps of pinbump's GitHub workflows")
    steps = github.add_subparsers(dest="step", required=True, metavar="STEP")

    def step(name: str, says: str, **folders: str) -> argparse.ArgumentParser:
        parser = steps.add_parser(name, help=says, description=says, allow_abbrev=False)
        for flag, holds in folders.items():
            parser.add_argument(f"--{flag}", type=Path, required=True, metavar="DIR", help=holds)
        return parser

    plan = step("plan", "lock every cell and list the jobs", out="for the plan")
    run = step("run", "run the whole matrix in this one job, and show the report", out="for the report")
    for parser in (plan, run):
        options.matrix_options(parser)
        options.quick_option(parser)
        parser.add_argument("--cell", default="", metavar="GLOB", help="only these cells and their baselines")
        parser.add_argument("--base", default="", metavar="REF", help="test the pin against this merge base")
    plan.add_argument(
        "--history",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="a report to balance shards by",
    )
    plan.add_argument(
        "--watch", default="", metavar="GLOBS", help="plan nothing unless the pin or such a file has changed"
    )

    cell = step("cell", "run one job of a plan", out="for the cell's results")
    cell.add_argument("job_id", metavar="JOB", help="its id in the plan; for a cell of one job, the cell's")
    cell.add_argument("--from", dest="plan", type=Path, required=True, metavar="PLAN")
    cell.add_argument("--cache-bytes", type=int, default=0, metavar="N", help="trim UV_CACHE_DIR to this")

    previous = step("previous", "find the run that has the previous report")

    report = step(
        "report",
        "merge the cells' artifacts against the plan, and give the verdict",
        plan="the plan",
        downloads="the artifacts, still packed",
        history="the previous report, if there is one",
        checkout="the repository, if the plan has a base",
        out="for the report",
    )
    report.add_argument("--prefix", required=True, help="what the names of this plan's artifacts start with")
    report.add_argument("--profile", default="", metavar="P", help="for the history, if there is no plan")

    comment = step("comment", "keep one comment on the pull request", report="the report")
    issue = step("issue", "keep one tracking issue", report="the report")

    triage = step("triage", "triage the pull request whose workflow has ended", out="for the report")
    options.matrix_options(triage)

    options.matrix_options(step("submodules", "say whether submodules and LFS files must be checked out"))
    bump = step("bump", "validate the newest torch, and leave a patch if it passes", out="for the evidence")
    options.matrix_options(bump)
    bump.add_argument("--channel", required=True, metavar="C")
    propose = step("propose", "open or update the pull request of a bump", bump="what `bump` left")

    for parser in (plan, previous, report, comment, issue, propose):
        parser.add_argument(
            "--name", type=_name, required=True, help="tells this call's files and posts apart"
        )


def _name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,39}", text):
        raise argparse.ArgumentTypeError("it takes up to 40 letters, digits, dots, hyphens and underscores")
    return text
