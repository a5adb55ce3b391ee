"""Keeping what a cell's processes write away from the user's files, uv's cache and later jobs.

With overlay mounts, a cell's packages are hard links into uv's cache, and no job can change them.
Without, they are copies, and an environment that a job has changed is built again by the next run.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from pinbump.environment.built import Environment
from pinbump.environment.home import shared_by_all
from pinbump.environment.state import torch_stamp
from pinbump.locks.uv import run_uv
from pinbump.model.results import SetupFailed
from pinbump.model.specs import CellSpec
from pinbump.util import overlay, storage, surroundings
from pinbump.util.overlay import Overlay


def uses_overlays(spec: CellSpec) -> bool:
    environments = storage.private_folder(storage.cache_folder().resolve() / "envs")
    return spec.checkout != "copy" and overlay.works_on(environments)


def private_link_mode() -> str:
    """How uv installs files that share nothing with its cache. Where it cannot clone, it would hard-link."""
    return "clone" if _clones_in(storage.cache_folder()) else "copy"


@cache
def _clones_in(folder: Path) -> bool:
    return storage.can_clone(folder, folder)


@contextlib.contextmanager
def protected(
    spec: CellSpec, environment: Environment, *, keeps_packages: bool = False, everywhere: bool = False
) -> Iterator[Environment]:
    """The environment to start the cell's processes in. `keeps_packages` lets them install for good.

    `everywhere` keeps them from the user's folders outside the project too.
    """
    assert environment.checkout
    venv = environment.venv.resolve()
    covers_venv = uses_overlays(spec) and not keeps_packages
    overlays = environment.checkout.overlays + ([Overlay(venv)] if covers_venv else [])
    shared = [top / path for top in (spec.project, *spec.guarded) for path in spec.share]
    torch = torch_stamp(environment)
    kept = _users_folders(spec, environment)
    # A fence round a venv in a shared checkout would let nothing be added to that checkout.
    may_mount, may_fence = spec.checkout != "copy", spec.checkout != "shared"
    around = surroundings.NONE
    if everywhere and spec.checkout != "shared":
        around = overlay.users_surroundings(may_mount=uses_overlays(spec))
        shared += [path for path in shared_by_all() if _is_apart(path.resolve(), kept)]
    with overlay.mounted(overlays, shared, kept, around, may_mount=may_mount, may_fence=may_fence) as mounts:
        yield replace(environment, mounts=mounts)
        if refusal := mounts.refusal():
            raise SetupFailed(refusal)
        reinstalled = venv in mounts.written and torch_stamp(environment, mounts.written[venv])
    if not keeps_packages and (reinstalled or torch_stamp(environment) != torch):
        raise SetupFailed("a suite reinstalled torch, so it did not test the cell's own")


def _is_apart(path: Path, folders: Iterable[Path]) -> bool:
    return not any(path.is_relative_to(folder) or folder.is_relative_to(path) for folder in folders)


def _users_folders(spec: CellSpec, environment: Environment) -> list[Path]:
    """Those that a process could reach by an absolute path, or by a program on its PATH."""
    assert environment.checkout
    checkouts = [*(copy.original for copy in environment.checkout.copies), *spec.guarded]
    if spec.checkout == "shared":
        checkouts = []
    named = [os.environ.get(name, "") for name in ("VIRTUAL_ENV", "CONDA_PREFIX")]
    named.append(os.environ.get("UV_CACHE_DIR") or _uvs_own_cache())
    folders = {*checkouts, *(Path(each).resolve() for each in named if each)}
    return sorted(folder for folder in folders if not folders & set(folder.parents))


@cache
def _uvs_own_cache() -> str:
    finished = run_uv("cache", "dir")
    return finished.tail.strip() if finished.ok else ""
