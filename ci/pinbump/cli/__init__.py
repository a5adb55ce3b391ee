"""The command line. `main` is part of the public API."""

from pinbump.cli.entry import main

__all__ = ["main"]
