"""pinbump bump"""

from argparse import Namespace

from pinbump.bump.bumping import BumpRequest, run_bump
from pinbump.cli.commands.common import request_of, with_command
from pinbump.util.errors import Exit


def main(args: Namespace) -> Exit:
    return run_bump(
        BumpRequest(
            args.version,
            with_command(request_of(args), args.passed_on),
            channel=args.channel,
            commit=args.commit,
            python=args.python,
            moves=args.moves,
            write=args.write,
            validate=not args.no_validate,
            report=args.report,
            out=args.out,
        )
    )
