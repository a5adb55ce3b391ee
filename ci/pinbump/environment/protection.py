"""Keeping what a cell's processes write away from the user's files, uv's cache and later jobs.

With overlay mounts, a cell's packages are hard links into uv's cache, and no job can change them.
Without, they are copies, and an environment that a job has changed is built again by the next run.
"""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from pinbump.environment.audit import site_folders
from pinbump.environment.built import Environment
from pinbump.locks.uv import run_uv
from pinbump.model.results import SetupFailed
from pinbump.model.specs import CellSpec
from pinbump.util import overlay, storage
from pinbump.util.overlay import Overlay


def uses_overlays(spec: CellSpec) -> bool:
    environments = storage.private_folder(storage.cache_folder().resolve() / "envs")
    return spec.checkout != "copy" and overlay.works_on(environments)


def private_link_mode() -> str:
    """How uv installs files that share nothing with its cache. Where it cannot clone, it would hard-link."""
    folder = storage.cache_folder()
    return "clone" if storage.can_clone(folder, folder) else "copy"


@contextlib.contextmanager
def protected(
    spec: CellSpec, environment: Environment, *, keeps_packages: bool = False
) -> Iterator[Environment]:
    """The environment to start the cell's processes in. `keeps_packages` lets them install for good."""
    assert environment.checkout
    venv = environment.venv.resolve()
    overlays = environment.checkout.overlays
    if uses_overlays(spec):
        overlays += [Overlay(folder, is_needed=False) for folder in _users_folders(spec, environment)]
        overlays += [] if keeps_packages else [Overlay(venv)]
    shared = [project / path for project in (spec.project, *spec.guarded) for path in spec.share]
    with overlay.mounted(overlays, shared) as mounts:
        yield replace(environment, mounts=mounts.variables)
        if venv in mounts.written and _touches_torch(mounts.written[venv], environment):
            raise SetupFailed("a suite reinstalled torch, so it did not test the cell's own")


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


def _touches_torch(written: Path, environment: Environment) -> bool:
    held = [entry.name.replace("-", "_") for entry in environment.lock.held]
    return any(any(site.glob(f"{name}-*.dist-info")) for site in site_folders(written) for name in held)
