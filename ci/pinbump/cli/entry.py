"""Parsing the arguments and starting a command. It imports little, so that --help is quick."""

import argparse
import contextlib
import gc
import importlib
import io
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO, cast

from pinbump import __version__
from pinbump.cli.arguments import bumping, github, running
from pinbump.util import secrets
from pinbump.util.errors import Exit, PinbumpError

_EXIT_STATUSES = "exit status: 0 pass, 1 regression or drift, 2 bad input, 3 inconclusive, 130 interrupted"
_SECONDS_TO_STOP = 10  # a second Ctrl-C must not cost the report
_FIRST_IN_HELP = {
    "every day": ("run", "check", "bump", "init", "triage"),
    "to look into a failure": ("explain", "repro", "shell", "bisect"),
}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "pinbump", epilog=_EXIT_STATUSES, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--version", action="version", version=f"pinbump {__version__}")
    commands = parser.add_subparsers(
        dest="command", required=True, metavar="COMMAND", help="`pinbump COMMAND --help` lists its options"
    )
    jobs: dict[str, str] = {}

    def add(
        name: str, says: str, *groups: Callable[[argparse.ArgumentParser], None]
    ) -> argparse.ArgumentParser:
        jobs[name] = says
        command = commands.add_parser(name, description=says, epilog=_EXIT_STATUSES, allow_abbrev=False)
        for group in groups:
            group(command)
        return command

    for family in (running, bumping, github):
        family.add_commands(add)
    lines = ["Find out whether it is safe to move a project's PyTorch pin. Start with:", "", "  pinbump run"]
    for heading, names in (*_FIRST_IN_HELP.items(), ("other commands", tuple(jobs))):
        lines += ["", f"{heading}:", *(f"  {name:10} {jobs.pop(name)}" for name in names if name in jobs)]
    parser.description = "\n".join(lines)
    return parser


@contextlib.contextmanager
def _signals_interrupt() -> Iterator[None]:
    """CI stops a job with SIGTERM. Treat it as Ctrl-C, so that finished results are kept."""
    deaf_until = 0.0

    def interrupt(number: int, frame: object) -> None:
        nonlocal deaf_until
        if time.monotonic() > deaf_until:
            deaf_until = time.monotonic() + _SECONDS_TO_STOP
            raise KeyboardInterrupt

    in_main = threading.current_thread() is threading.main_thread()
    names = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK") if in_main else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    before = {n: signal.signal(n, interrupt) for n in numbers if signal.getsignal(n) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def _rare_collections() -> Iterator[None]:
    """Results are many small objects with no cycles. Searching them takes a third of a large triage."""
    before = gc.get_threshold()
    gc.set_threshold(200_000, 50, 100)
    try:
        yield
    finally:
        gc.set_threshold(*before)


class _MaskedStream:
    """Standard output or error, with no secret in what is written to it."""

    def __init__(self, stream: TextIO) -> None:
        self.unmasked = stream

    def write(self, text: str) -> int:
        self.unmasked.write(secrets.mask_document(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unmasked, name)


@contextlib.contextmanager
def _secrets_hidden() -> Iterator[None]:
    secrets.forget()  # nox runs several commands in one process
    secrets.note_variables(os.environ)
    secrets.note_env_files(Path())
    with (
        contextlib.redirect_stdout(cast(TextIO, _MaskedStream(sys.stdout))),
        contextlib.redirect_stderr(cast(TextIO, _MaskedStream(sys.stderr))),
    ):
        yield


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a pinbump command and return its exit status."""
    own, passed_on = list(sys.argv[1:] if arguments is None else arguments), []
    if "--" in own and own[0] in ("run", "bump", "repro", "shell"):  # argparse would drop the `--`
        own, passed_on = own[: own.index("--")], own[own.index("--") + 1 :]
    try:
        args = build_parser().parse_args(own, argparse.Namespace(passed_on=passed_on))
    except SystemExit as stop:
        return int(stop.code or 0)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    with _secrets_hidden():
        return _run(args)


def _run(args: argparse.Namespace) -> int:
    try:
        with _signals_interrupt(), _rare_collections():
            return int(importlib.import_module(f"pinbump.cli.commands.{args.command}").main(args))
    except KeyboardInterrupt:
        print("pinbump: interrupted", file=sys.stderr)
        return Exit.INTERRUPTED
    except BrokenPipeError:  # as after `| head`: nobody is reading any more
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.INCONCLUSIVE
    except (PinbumpError, OSError) as error:
        print(f"pinbump: {error}", file=sys.stderr)
        return error.status if isinstance(error, PinbumpError) else Exit.INCONCLUSIVE
    except Exception:
        # Python's own status for this is 1, which would read as a regression.
        sys.excepthook(*sys.exc_info())
        return Exit.INCONCLUSIVE
