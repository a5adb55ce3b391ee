"""Keeping the download caches of a whole matrix inside GitHub's 10 GB.

torch is left out: a nightly is used once, and a GPU build alone takes gigabytes. What remains is
much the same for a baseline and its candidates, so they share an entry.
"""

from collections.abc import Iterable
from pathlib import Path

from pinbump.environment import caches
from pinbump.locks.lock import Lock
from pinbump.locks.uv import run_uv
from pinbump.model.specs import CellSpec
from pinbump.util import storage
from pinbump.wheels.targets import WheelTarget

# Half of the limit. The rest is for the repository's other workflows.
BUDGET = 5 * 10**9
_DEVICE_LIBRARIES = ("nvidia-", "cuda-", "rocm", "intel-", "onemkl-", "triton", "pytorch-triton")


def key_of(spec: CellSpec, lock: Lock, container: str) -> str:
    """The lock covers `install` and `locked`. `setup` may download more, and builds depend on the image."""
    left_out = _left_out(lock)
    kept = sorted(each for each in lock.digests().items() if each[0] not in left_out)
    digest = storage.short_hash(repr((kept, spec.setup, container)))
    return f"pinbump-{WheelTarget.of(spec.cell).system}-{spec.cell.python}-{digest}"


def share(keys: Iterable[str]) -> int:
    return BUDGET // len(set(keys))


def trim(folder: Path, lock: Lock, limit: int, environments: Iterable[Path]) -> bool:
    """Make uv's cache fit in `limit` bytes, and say whether it is worth saving.

    uv keeps each file that an environment still links to, so those that no run is using go first.
    """
    for environment in filter(Path.is_dir, environments):
        caches.remove(caches.Item("environment", environment))
    # `prune --ci` keeps only what was built from source, which is the slowest to get again.
    for step in (["clean", *_left_out(lock)], ["prune", "--ci"]):
        if not run_uv("cache", *step, "--cache-dir", folder).ok:
            return False
        if 0 < sum(file.lstat().st_size for file in folder.rglob("*") if file.is_file()) <= limit:
            return True
    return False


def _left_out(lock: Lock) -> list[str]:
    device = (entry for entry in lock.rest if entry.name.startswith(_DEVICE_LIBRARIES))
    return [entry.name for entry in (*lock.held, *device)]
