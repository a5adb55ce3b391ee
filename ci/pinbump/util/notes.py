"""Reading what a job's processes wrote with `note` of incell/pinbump_start.py."""

import ast
import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def notes_in(folder: Path) -> Iterator[Any]:
    """Each process has a file, and the one that was last written comes last."""
    for file in sorted(folder.iterdir(), key=lambda file: (file.stat().st_mtime_ns, file.name)):
        for line in file.read_text("ascii", "replace").splitlines():
            with contextlib.suppress(SyntaxError, ValueError):  # a kill or a full disk cut the line
                yield ast.literal_eval(line)
