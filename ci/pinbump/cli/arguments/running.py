"""The commands that run a matrix and report on it."""

import argparse
import re
from pathlib import Path

from pinbump.cli.arguments import options


def add_commands(add: options.AddCommand) -> None:
    init = add("init", "write a matrix.yaml for the project in this folder")
    init.add_argument("folder", nargs="?", type=Path, default=Path(), metavar="DIR")
    init.add_argument("--github", action="store_true", help="also write GitHub Actions workflows")
    init.add_argument("--repository", metavar="OWNER/pinbump@REF", help="where the workflows find pinbump")

    running = (
        options.matrix_options,
        options.test_options,
        options.base_options,
        options.from_option,
        options.out_option,
    )
    run = add(
        "run",
        "run the tests, or a command, on the old torch and the new",
        *running,
        options.cell_options,
        options.verdict_options,
    )
    _versions(run)
    run.usage = "%(prog)s [options] [VERSION] [-- COMMAND, or a NOTEBOOK.ipynb, to run as the one suite]"
    run.add_argument("--shard", type=_shard, metavar="I/N", help="run part I of N; `report` joins the parts")
    run.add_argument("--fresh", action="store_true", help="run the baseline even if nothing has changed")
    options.quick_option(run)
    run.add_argument(
        "--repeat", type=_times, default=0, metavar="N", help="run each test N times on both sides"
    )
    run.add_argument("--fail-fast", action="store_true", help="stop at the first confirmed regression")
    run.add_argument(
        "--resume", nargs="?", const="", metavar="RUN", help="finish a run; default: --out, or the latest"
    )
    run.add_argument(
        "--failed",
        nargs="?",
        const="",
        metavar="RUN",
        help="run only what did not pass; default: as --resume",
    )

    checking = (options.matrix_options, options.cell_options, options.out_option)
    check = add("check", "find the uses of torch that a bump breaks, and fix them", *checking)
    _versions(check)
    check.add_argument(
        "--fix", action="store_true", help="make the edits that keep behaviour, and check again"
    )
    check.add_argument("--diff", action="store_true", help="show those edits")

    cell = add("cell", "build and run one cell, with no verdict", *running)
    cell.add_argument("cell_id", metavar="CELL")

    plan = add(
        "plan",
        "resolve every cell to exact wheels",
        options.matrix_options,
        options.cell_options,
        options.base_options,
        options.json_option,
    )
    plan.add_argument("--calendar", action="store_true", help="show which nightlies were built on which day")
    plan.add_argument(
        "--weeks", type=int, default=3, choices=range(1, 53), metavar="N", help="for --calendar; default: 3"
    )

    report = add("report", "merge cell results into one report", options.out_option, options.verdict_options)
    report.add_argument("folders", nargs="+", type=Path, metavar="DIR")

    explain = add("explain", "go on with the experiments that a run had no time for, and rewrite its report")
    explain.add_argument("run", nargs="?", type=Path, metavar="RUN", help="its folder; default: the latest")
    explain.add_argument("--matrix", type=Path, metavar="F", help="default: the one that the run used")

    triage = add(
        "triage",
        "find the new failures among a pull request's CI jobs, logs or JUnit",
        options.matrix_options,
        options.history_option,
        options.out_option,
    )
    triage.add_argument("--baseline", type=Path, metavar="DIR", help="trunk's results, one file for each job")
    triage.add_argument("--candidate", type=Path, metavar="DIR", help="the change's results")
    triage.add_argument("--pr", type=int, metavar="N", help="ask GitHub for this pull request's jobs")
    triage.add_argument("--repo", default="", metavar="OWNER/NAME", help="default: the one that git names")
    triage.add_argument("--comment", action="store_true", help="keep one comment on the pull request")

    repro = add(
        "repro", "rerun tests in a cell of the latest run", options.matrix_options, options.from_option
    )
    repro.add_argument("cell_id", metavar="CELL")
    repro.add_argument("suite", metavar="SUITE")
    repro.add_argument("tests", nargs="*", metavar="TEST", help="pytest node ids; default: the whole suite")
    repro.usage = "%(prog)s [options] CELL SUITE [TEST ...] [-- PYTEST OPTIONS, such as --pdb]"

    shell = add("shell", "a shell, or one command, in a cell", options.matrix_options, options.from_option)
    shell.add_argument("cell_id", metavar="CELL")
    shell.add_argument("--suite", default="", metavar="S", help="also set this suite's variables")
    shell.usage = "%(prog)s [options] CELL [-- COMMAND]"
    shell.epilog = "exit status: the command's own"

    add("schema", "print the JSON Schema of matrix.yaml, for editors")

    clean = add("clean", "show what the cache holds, and free disk")
    clean.add_argument(
        "--older-than", type=_days, metavar="DAYS", help="remove what was not used for so long"
    )
    clean.add_argument(
        "--max-size", type=_size, metavar="SIZE", help="remove the oldest down to this, as in 20G"
    )
    clean.add_argument("--all", action="store_true", help="remove all that is not in use")


def _versions(command: argparse.ArgumentParser) -> None:
    says = "the new torch; default: the candidates, or the newest release"
    command.add_argument("version", nargs="?", default="", metavar="VERSION", help=says)
    command.add_argument("--baseline", default="", metavar="VERSION", help="the old torch; default: the pin")


def _times(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,3}", text):
        raise argparse.ArgumentTypeError(f"`{text}` is not a whole number from 1 to 9999")
    return int(text)


def _shard(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*(\d{1,4})\s*/\s*(\d{1,4})\s*", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise argparse.ArgumentTypeError(f"`{text}` is not I/N with I from 1 to N, such as 2/4")
    return int(found[1]), int(found[2])


def _days(text: str) -> float:
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?)d?", text)):
        raise argparse.ArgumentTypeError(f"`{text}` is not a number of days, such as 14")
    return float(found[1])


def _size(text: str) -> float:
    if not (found := re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMGT])I?B?|B)|0", text.upper())):
        raise argparse.ArgumentTypeError(f"`{text}` is not a size, such as 500M or 20G")
    return float(found[1] or 0) * 1000.0 ** " KMGT".index(found[2] or " ")
