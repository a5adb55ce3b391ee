"""The classes and functions that a checkpoint names. Its pickles are read, and never loaded."""

import mmap
import pickletools
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".pkl", ".pickle", ".pth.tar", ".pt.tar")
_PICKLE, _ZIP = b"\x80", b"PK"
_LEGACY_PICKLES = 4  # torch's older format has three small ones before the object


def names_in_checkpoint(path: Path) -> list[str]:
    """Each as `module:name`. Raises ValueError for a damaged file, and gives none for another kind."""
    with path.open("rb") as stream:
        start = stream.read(2)
        if not start.startswith((_PICKLE, _ZIP)):
            return []
        if start == _ZIP:
            return _in_archive(stream)
        with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if data.find(b"torch") < 0:
                return []
        stream.seek(0)
        names: list[str] = []
        for _ in range(_LEGACY_PICKLES):
            names += _in_pickle(stream)
            if not stream.peek(1).startswith(_PICKLE):
                break
        return list(dict.fromkeys(names))


def _in_archive(stream: IO[bytes]) -> list[str]:
    try:
        with zipfile.ZipFile(stream) as archive:
            members = {name.partition("/")[2]: name for name in archive.namelist()}
            if "constants.pkl" in members:
                return ["torch:jit.load"]  # only that reads a TorchScript archive
            if "data.pkl" not in members:
                return []
            with archive.open(members["data.pkl"]) as pickled:
                return list(dict.fromkeys(_in_pickle(pickled)))
    except (zipfile.BadZipFile, EOFError, NotImplementedError) as error:
        raise ValueError(str(error)) from None


def _in_pickle(stream: IO[bytes]) -> Iterator[str]:
    memo: dict[object, object] = {}
    before: object = None
    last: object = None  # the two values that were pushed last
    for operation, argument, _ in pickletools.genops(stream):
        kind = operation.name
        if kind == "MEMOIZE" or kind.endswith("PUT"):
            memo[len(memo) if argument is None else argument] = last
        elif kind != "FRAME":
            if kind in ("GLOBAL", "STACK_GLOBAL"):
                module, name = (before, last) if argument is None else str(argument).split(" ", 1)
                if not str(name).endswith("Storage"):  # torch.load does not look these up
                    yield f"{module}:{name}"
            before, last = last, memo.get(argument) if kind.endswith("GET") else argument
