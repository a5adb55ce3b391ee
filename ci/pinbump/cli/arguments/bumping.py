"""The commands that find a pin and move it."""

import argparse
from pathlib import Path

from pinbump.cli.arguments import options
from pinbump.model.cells import CHANNELS


def add_commands(add: options.AddCommand) -> None:
    pins = add("pins", "list every torch pin in a repository, and their drift", options.json_option)
    pins.add_argument("folder", nargs="?", type=Path, default=Path(), metavar="DIR")

    shared = (options.matrix_options, options.cell_options, options.test_options, options.out_option)
    add("bump", "validate a bump, then show or write its edits", _bump_options, *shared, options.quick_option)
    add("bisect", "find the first bad wheel", _bisect_options, *shared, options.json_option)
    supported = add(
        "supported", "test the range of torch that a library declares", *shared, options.json_option
    )
    supported.add_argument("--every-minor", action="store_true", help="also test every minor release")


def _channel_option(command: argparse.ArgumentParser, says: str) -> None:
    command.add_argument("--channel", default="", choices=CHANNELS, help=says)


def _bump_options(command: argparse.ArgumentParser) -> None:
    command.usage = "%(prog)s [options] VERSION [-- COMMAND, or a NOTEBOOK.ipynb, to run as the one suite]"
    command.add_argument("version", metavar="VERSION", help="an exact version, a range or `latest`")
    _channel_option(command, "default: that of today's pin, or nightly for a .dev version")
    command.add_argument("--write", action="store_true", help="apply the edits if the verdict is pass")
    command.add_argument("--python", default="", metavar="X.Y", help="move Python to this in the same bump")
    command.add_argument("--commit", default="", metavar="SHA", help="torch's commit, where one is pinned")
    command.add_argument(
        "--base",
        default="",
        metavar="REF",
        help="run the baseline on the merge base's code and pin; default: HEAD, if it has been edited",
    )
    command.add_argument(
        "--with",
        dest="moves",
        action="append",
        default=[],
        metavar="NAME==VERSION",
        help="move this package in the same bump; repeatable",
    )
    evidence = command.add_mutually_exclusive_group()
    evidence.add_argument("--no-validate", action="store_true", help="check the wheels, and run no test")
    evidence.add_argument("--report", type=Path, metavar="DIR", help="take the verdict from a merged report")


def _bisect_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--good", default="", metavar="V", help="a version that passes; default: the baseline"
    )
    command.add_argument("--bad", default="", metavar="V", help="one that fails; default: the last report's")
    _channel_option(command, "where the wheels between them are; default: the ends' channel")
    command.add_argument(
        "--from", dest="from_run", type=Path, metavar="RUN", help="the report to use; default: reports/latest"
    )
