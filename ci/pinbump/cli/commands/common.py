"""What several commands do alike."""

import dataclasses
import sys
from argparse import Namespace

from pinbump.model.specs import Request
from pinbump.model.triage import Triage
from pinbump.pipeline.folder import RunFolder, shown_path
from pinbump.report.terminal import show_triage
from pinbump.util.errors import Exit


def request_of(args: Namespace) -> Request:
    return Request(
        **{
            field.name: getattr(args, field.name)
            for field in dataclasses.fields(Request)
            if field.name in args
        }
    )


def conclude(triage: Triage, folder: RunFolder) -> Exit:
    print(file=sys.stderr)
    show_triage(triage)
    print(f"\nReport: {shown_path(folder.path / 'triage.html')} (also .md and .json)", file=sys.stderr)
    return triage.verdict.status
