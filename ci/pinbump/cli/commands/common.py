"""What several commands do alike."""

import dataclasses
import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace

from pinbump.matrix.axes import normal_version
from pinbump.matrix.command import from_the_project
from pinbump.model.specs import Request
from pinbump.model.triage import Triage
from pinbump.pipeline.folder import RunFolder, shown_path
from pinbump.report.next_command import next_command
from pinbump.report.terminal import show_triage
from pinbump.util import secrets
from pinbump.util.errors import Exit, InputError


def request_of(args: Namespace) -> Request:
    return Request(
        **{
            field.name: getattr(args, field.name)
            for field in dataclasses.fields(Request)
            if field.name in args and field.name != "command"  # which names pinbump's own
        }
    )


def with_versions_checked(request: Request) -> Request:
    try:
        version, baseline = (each and normal_version(each) for each in (request.version, request.baseline))
    except ValueError as error:
        raise InputError(str(error)) from None
    return replace(request, version=version, baseline=baseline)


def with_command(request: Request, words: Sequence[str]) -> Request:
    """`words` are those after the `--`, if there is one."""
    if not words:
        return request
    if request.keyword or request.shard:
        raise InputError("a command runs whole, so -k and --shard have nothing to pick. Leave them out.")
    command = from_the_project(words, request.matrix.parent)
    return replace(request, command=tuple(map(secrets.mask_name, command)))


def conclude(triage: Triage, folder: RunFolder, request: Request | None = None) -> Exit:
    """With the `request` of a run or a check, it also says what to type next."""
    print(file=sys.stderr)
    show_triage(triage, next_command(triage, request) if request else "")
    print(f"\nReport: {shown_path(folder.path / 'triage.html')} (also .md and .json)", file=sys.stderr)
    return triage.verdict.status
