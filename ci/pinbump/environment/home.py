"""A home folder of a job's own, in which the user's files are still in reach.

A test that caches what it compiled in ~/.cache would otherwise hand the baseline's work to the candidate.
"""

import contextlib
import os
import re
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from pinbump.util import storage
from pinbump.util.walk import walk

# What is downloaded here does not depend on torch, so every job may use it and add to it.
_DOWNLOADS = (
    ".cache/huggingface/hub",
    ".cache/torch/hub",
    ".cache/whisper",
    ".cache/clip",
    ".cache/kagglehub",
)
_DOWNLOADS_BY_NAME = ("HF_HOME", "HF_HUB_CACHE", "TORCH_HOME", "KAGGLEHUB_CACHE", "CCACHE_DIR")
# These belong to tools, and hold logins, toolchains, or caches that go by their whole input.
_TOOLS = re.compile(
    r"\.(aws|azure|cargo|ccache|conda|config|docker|git|gnupg|kube|m2|npm|nvm|pyenv|rustup|ssh|vscode.*)"
    r"|bazel|s?ccache|pinbump|keyrings|pip|pipx|pre-commit|pypoetry|uv"
)
_ENTRIES_EACH = 200  # of one program's folder. What lies deeper is linked as whole folders
_SMALL_FILE = 1 << 20  # copied, so that it can be overwritten too


def shared_by_all() -> list[Path]:
    """What stays the real folder, though it lies among the user's: downloads, logins and toolchains."""
    real, caches = _real_folders()
    tools = [
        folder / name for folder in (real, caches) for name in _entries([folder]) if _TOOLS.fullmatch(name)
    ]
    downloads = [caches / name.removeprefix(".cache/") for name in _DOWNLOADS]
    named = [Path(os.environ[name]) for name in _DOWNLOADS_BY_NAME if os.environ.get(name)]
    return [*tools, *downloads, *named]


def _real_folders() -> tuple[Path, Path]:
    real = Path(os.path.expanduser("~"))  # noqa: PTH111
    return real, Path(os.environ.get("XDG_CACHE_HOME") or real / ".cache")


def make_home(home: Path, earlier: Path | None = None) -> dict[str, str]:
    """Fill this new folder, and give the variables that lead to it. `earlier` is one to go on from."""
    home.mkdir(mode=0o700)
    real, caches = _real_folders()
    homes = [earlier, real] if earlier else [real]
    folders = {"": homes, ".cache": [*(each / ".cache" for each in homes[:-1]), caches]}
    for name in (".local", ".local/share", "Library", "Library/Caches"):
        if (real / name).is_dir():
            folders[name] = [each / name for each in homes]
    for name, sources in folders.items():
        (home / name).mkdir(exist_ok=True)
        for entry, paths in _entries(sources).items():
            child = f"{name}/{entry}".lstrip("/")
            may_cache = entry.startswith(".") or name.endswith(("cache", "Caches", "share"))
            if child in folders:
                continue
            if may_cache and paths[0].is_dir() and not _TOOLS.fullmatch(entry):
                _mirror(home, child, paths)
            else:
                _link(home / child, paths[0])
    for name in _DOWNLOADS:
        if not os.path.lexists(home / name):
            (shared := storage.cache_folder() / "downloads" / storage.short_hash(name)).mkdir(
                parents=True, exist_ok=True
            )
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            _link(home / name, shared)
    variables = {"HOME": str(home), "XDG_CACHE_HOME": str(home / ".cache")}
    return variables | ({"USERPROFILE": str(home)} if "USERPROFILE" in os.environ else {})


def _mirror(home: Path, top: str, sources: Sequence[Path]) -> None:
    """One program's folder, as real folders that hold copies of its small files and links to the rest."""
    pending, left = deque([(top, sources)]), _ENTRIES_EACH
    while pending:
        name, paths = pending.popleft()
        entries = _entries(paths)
        is_own = any(storage.cache_folder() == path for path in paths)
        if name in _DOWNLOADS or is_own or (len(entries) > left and name != top):
            _link(home / name, paths[0])
            continue
        left -= len(entries)
        (home / name).mkdir()
        for entry, found in entries.items():
            with contextlib.suppress(OSError):
                if found[0].is_dir():
                    pending.append((f"{name}/{entry}", found))
                elif left >= 0 and found[0].is_file() and found[0].stat().st_size < _SMALL_FILE:
                    storage.copy_file(found[0], home / name / entry)
                else:
                    _link(home / name / entry, found[0])


def _entries(folders: Sequence[Path]) -> dict[str, list[Path]]:
    entries: dict[str, list[Path]] = {}
    for folder in folders:
        for name, _ in walk(folder, lambda name: False):
            entries.setdefault(name, []).append(folder / name)
    return entries


def _link(path: Path, target: Path) -> None:
    with contextlib.suppress(OSError):  # Windows will not link a file that is in use
        storage.link(path, target)
