"""Compiles an example with AOTInductor, loads it, and checks the shims that it needs."""

from __future__ import annotations

import contextlib
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pinbump_suites import graphs, settings, symbols
from pinbump_suites.example import Example
from pinbump_suites.imports import load
from pinbump_suites.observations import Observe


def packaged(example: Example, folder: Path, **options: Any) -> Path:
    """Compiling is slow, so two tests of one model share the package if they share the folder."""
    package = folder / "model.pt2"
    if not package.exists():
        program = graphs.export(example, strict=False)
        inductor = load("torch._inductor")
        inductor.aoti_compile_and_package(program, package_path=str(package), inductor_configs=options)
    return package


@contextlib.contextmanager
def compiled(example: Example, folder: Path, observe: Observe, **options: Any) -> Iterator[Any]:
    """The loaded model, built with Inductor's default settings apart from `options`.

    The shims are judged after the block, so that one the runtime has long lacked cannot hide wrong numbers.
    """
    package = packaged(example, folder, **options)
    runtime = settings.shim_sources()
    needed: set[str] = set()
    if runtime or symbols.can_read_libraries():
        needed = _needed_shims(package)
        observe("shims", sorted(needed))
    yield load("torch._inductor").aoti_load_package(str(package))
    if runtime:
        symbols.require(needed, runtime)


def _needed_shims(package: Path) -> set[str]:
    with zipfile.ZipFile(package) as archive:
        names = [name for name in archive.namelist() if name.endswith((".so", ".pyd", ".dll"))]
        libraries = [Path(archive.extract(name, package.with_suffix(""))) for name in names]
    return {name for library in libraries for name in symbols.needed_by(library)}
