"""Compiles an example with AOTInductor, checks the shims that it needs, and loads it."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pinbump_suites import graphs, settings, symbols
from pinbump_suites.example import Example
from pinbump_suites.imports import load
from pinbump_suites.observations import Observe


def compile_and_load(
    example: Example, folder: Path, observe: Observe, options: Mapping[str, Any] | None = None
) -> Any:
    inductor = load("torch._inductor")
    program = graphs.export(example, strict=False)
    package = inductor.aoti_compile_and_package(
        program, package_path=str(folder / "model.pt2"), inductor_configs=dict(options or {})
    )
    _check_shims(Path(package), observe)
    return inductor.aoti_load_package(package)


def _check_shims(package: Path, observe: Observe) -> None:
    sources = settings.shim_sources()
    if not sources and not symbols.can_read_libraries():
        return
    needed = _needed_shims(package)
    observe("shims", sorted(needed))
    if sources and (missing := needed - symbols.provided_by(sources)):
        raise AssertionError(f"the runtime lacks these shims: {', '.join(sorted(missing))}")


def _needed_shims(package: Path) -> set[str]:
    with zipfile.ZipFile(package) as archive:
        names = [name for name in archive.namelist() if name.endswith((".so", ".pyd", ".dll"))]
        libraries = [Path(archive.extract(name, package.with_suffix(""))) for name in names]
    needed = {name for library in libraries for name in symbols.needed_by(library)}
    if not needed and settings.shim_sources():
        raise AssertionError("found no aoti_torch_* symbol in the package, so its shims cannot be checked")
    return needed
