"""What a cell's copy of a checkout costs: python benchmarks/copies.py FOLDER"""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pinbump.project.copies import Copy
from pinbump.project.originals import CopyRules, Originals


@contextmanager
def timed(what: str) -> Iterator[None]:
    wall, cpu = time.monotonic(), sum(os.times()[:4])
    yield
    print(f"{what:32}{time.monotonic() - wall:7.2f} s{sum(os.times()[:4]) - cpu:7.2f} CPU s")


def main() -> None:
    root = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["PINBUMP_CACHE_DIR"] = cache
        for run in ("first run", "next run"):
            with timed(f"{run}: read, once"):
                originals = Originals.read(root, CopyRules(root)).protected()
                originals.keep_spares()
            copy = Copy(root, Path(cache, "copy"))
            with timed(f"{run}: copy, per cell"):
                copy.update(originals, lambda path: path, for_a_build=False)
        (copy.path / "left-by-a-test").touch()
        with timed("put back, per job"):
            copy.put_back()
        print(f"{len(originals.files):,} files and folders")


if __name__ == "__main__":
    main()
