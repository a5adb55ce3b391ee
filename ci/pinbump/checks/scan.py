"""Scanning Python files. As a program it is one of several workers, so it imports little."""

import ast
import gc
import hashlib
import json
import re
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pinbump.checks.uses import UseFinder
from pinbump.checks.walker import Use

_DEFINITION = re.compile(rb"def (\w+)")
_TESTS_TORCH = (
    b"ersion",
    b"VERSION",
    b"hasattr",
    b"getattr(",
    b"find_spec",
    b"TORCH_",
    b"is_torch",
    b"signature",
)


class Scan(NamedTuple):
    """What one file holds, wherever it is."""

    uses: list[Use]
    methods: dict[str, list[int]]  # as in UseFinder
    defined: list[str]  # the names of its functions and methods
    flags: dict[str, list[str]]  # as HAS_X and has_x(): the names that each tests for, or none for a version
    error: str = ""

    @classmethod
    def failed(cls, error: str) -> "Scan":
        return cls([], {}, [], {}, error)

    @classmethod
    def from_json(cls, fields: list[Any]) -> "Scan":
        uses, *rest = fields
        return cls(list(map(Use._make, uses)), *rest)


def digest_of(source: bytes) -> str:
    return hashlib.sha256(source).hexdigest()[:20]


def scan_source(source: bytes, roots: Sequence[str]) -> Scan:
    """`roots` are the top-level modules whose uses are wanted."""
    finder = UseFinder(roots, may_set_flags=any(word in source for word in _TESTS_TORCH))
    try:
        module = ast.parse(source)
        if imports_any(source, roots):
            finder.read(module)
    except SyntaxError as error:
        return Scan.failed(f"line {error.lineno}: {error.msg}" if error.lineno else error.msg)
    except ValueError as error:
        return Scan.failed(str(error))
    except (RecursionError, MemoryError):
        return Scan.failed("it is nested too deeply")
    defined = sorted({name.decode() for name in _DEFINITION.findall(source)})
    return Scan(list(dict.fromkeys(finder.uses)), finder.methods, defined, finder.flags)


def imports_any(source: bytes, roots: Sequence[str]) -> bool:
    """A quick test that errs towards yes."""
    present = [re.escape(root) for root in roots if root.encode() in source]
    if not present:
        return False
    return bool(re.search(rf"(?:import|from)[^\n]*?\b(?:{'|'.join(present)})\b".encode(), source))


def main(request_file: str, scans_file: str) -> None:
    gc.disable()  # syntax trees hold no cycles, and searching them for some takes a quarter of the time
    warnings.simplefilter("ignore")  # such as those about the project's escape sequences
    request = json.loads(Path(request_file).read_bytes())
    scans = {}
    for path in request["paths"]:
        source = Path(path).read_bytes()
        scans[digest_of(source)] = scan_source(source, request["roots"])
    Path(scans_file).write_text(json.dumps(scans), "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
