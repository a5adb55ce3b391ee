"""Groups of options that several commands take."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Protocol


class AddCommand(Protocol):
    """Adds a command with these groups of options. It runs `main` of the module commands/<name>.py."""

    def __call__(
        self, name: str, says: str, *groups: Callable[[argparse.ArgumentParser], None]
    ) -> argparse.ArgumentParser: ...


def matrix_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--matrix", type=Path, default=Path("matrix.yaml"), metavar="F", help="default: matrix.yaml"
    )
    command.add_argument("--profile", default="", metavar="P", help="a profile of the matrix, or `full`")


def cell_options(command: argparse.ArgumentParser) -> None:
    _repeatable(command, "--cell", "cells", "GLOB", "only these cells, and their baselines")


def base_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--base", default="", metavar="REF", help="run the baseline on the merge base's code and pin"
    )
    command.add_argument(
        "--only-pin", action="store_true", help="with --base, this change's pin is the one candidate"
    )


def test_options(command: argparse.ArgumentParser) -> None:
    _repeatable(command, "--suite", "suites", "S", "only these suites")
    command.add_argument(
        "-k", dest="keyword", default="", metavar="EXPR", help="only the tests that pytest -k selects"
    )


def quick_option(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--quick", action="store_true", help="run on the baseline only what the candidate did not pass"
    )


def from_option(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--from", dest="from_run", type=Path, metavar="RUN", help="use the environments of this run"
    )


def out_option(command: argparse.ArgumentParser) -> None:
    command.add_argument("--out", type=Path, metavar="DIR", help="default: a new folder under reports/")


def verdict_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--require-all", action="store_true", help="a cell that was not run here is inconclusive"
    )
    history_option(command)


def history_option(command: argparse.ArgumentParser) -> None:
    _repeatable(command, "--history", "history", "DIR", "an earlier run, or a folder of them", Path)


def json_option(command: argparse.ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print JSON")


def _repeatable(
    command: argparse.ArgumentParser, flag: str, dest: str, name: str, says: str, kind: type = str
) -> None:
    command.add_argument(
        flag, dest=dest, action="append", default=[], type=kind, metavar=name, help=f"{says}; repeatable"
    )
