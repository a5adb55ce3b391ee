"""What an environment was built from, and whether it must be built again."""

from dataclasses import dataclass
from pathlib import Path

from pinbump.environment.audit import metadata_folders
from pinbump.environment.built import Environment
from pinbump.util import storage
from pinbump.util.walk import walk

STATE_FILE = "ready.json"


@dataclass(frozen=True)
class EnvironmentState:
    """Written only once an environment is whole."""

    python: str
    packages: dict[str, str]
    torch: str
    settings: str
    contents: str
    surroundings: str = ""


def packages_in(venv: Path) -> str:
    """Changes when anything is installed into the environment or removed from it."""
    records = (folder / "RECORD" for folder in metadata_folders(venv))
    return storage.short_hash(" ".join(f"{r.parent.name}:{r.stat().st_size}" for r in records if r.is_file()))


def files_in(venv: Path) -> str:
    """Changes when any file of the environment is written, added or removed."""
    stamps = []
    for name, entry in walk(venv, lambda name: not name.endswith("__pycache__") and name != "lib64"):
        if not entry.is_dir():
            status = entry.stat(follow_symlinks=False)
            stamps.append((name, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return storage.short_hash(ascii(stamps))


def torch_stamp(environment: Environment, venv: Path | None = None) -> list[tuple[str, int]]:
    """Changes if a test reinstalls any of the torch family. `venv` may be what an overlay took for it."""
    folders = metadata_folders(venv or environment.venv, {entry.name for entry in environment.lock.held})
    return [(folder.name, folder.stat().st_mtime_ns) for folder in folders]


def reason_to_rebuild(before: EnvironmentState | None, now: EnvironmentState) -> str:
    if not before:
        return "no finished environment yet"
    changed = sorted({name for name, _ in before.packages.items() ^ now.packages.items()})
    reasons = {
        "the torch wheel has changed": before.torch != now.torch,
        f"{', '.join(changed[:5])} changed": bool(changed),
        "the interpreter has changed": before.python != now.python,
        "the cell's settings have changed": before.settings != now.settings,
        "a variable, the compiler or a step's script has changed": before.surroundings != now.surroundings,
        "something in it was installed, removed or edited": before.contents != now.contents,
    }
    return next((reason for reason, holds in reasons.items() if holds), "")
