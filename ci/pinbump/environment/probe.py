"""Confirming that the torch a cell imports is the one that it is meant to test."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from pinbump.causes import last_error
from pinbump.environment.built import Environment, telling_variables
from pinbump.locks.lock import notes_of
from pinbump.model.results import SetupFailed
from pinbump.model.specs import fingerprint
from pinbump.util import process, storage
from pinbump.util.crashes import crash_of
from pinbump.util.platforms import vendor_of

IMPORT_TIME_LIMIT = 600
_DEVICE_APIS = {"cpu": "cpu", "cuda": "cuda", "rocm": "cuda", "xpu": "xpu"}


def probe(
    environment: Environment, installed: Mapping[str, str], scratch: Path, log: process.Log
) -> dict[str, str]:
    """Import torch as the tests will, from their folder and with their variables."""
    for entry in environment.lock.held:
        if not _same(have := installed.get(entry.name, "none"), str(entry.version)):
            raise SetupFailed(
                f"probe mismatch: {entry.name} {entry.version} was planned, {have} is installed"
            )
    output = scratch / "probe.json"
    api = _DEVICE_APIS[vendor_of(environment.cell.accelerator)]
    command: list[str | Path] = [environment.python, "-m", "pinbump_probe", output, api]
    finished = process.run(
        command, cwd=environment.workdir, env=environment.variables(), log=log, timeout=IMPORT_TIME_LIMIT
    )
    if not finished.ok or not output.is_file():
        why = "it hangs" if finished.timed_out else crash_of(finished.status) or last_error(finished.tail)
        raise SetupFailed(f"torch does not import: {why}", finished.tail)
    facts: dict[str, str] = json.loads(output.read_bytes())
    log.write(f"# probe: {facts}")
    if mismatch := _mismatch(environment, facts):
        raise SetupFailed(f"probe mismatch: {mismatch}")
    return facts


def probe_unless_unchanged(
    environment: Environment, installed: Mapping[str, str], scratch: Path, log: process.Log, state: object
) -> dict[str, str]:
    """Importing torch takes seconds. A cell with no device answers as it did last time.

    `state` changes with whatever was installed or built.
    """
    if environment.cell.accelerator != "cpu":
        return probe(environment, installed, scratch, log)
    variables = environment.variables()
    shadows = []
    for folder in (os.curdir, *variables["PYTHONPATH"].split(os.pathsep)):
        for pattern in ("torch", "torch.*", "sitecustomize*"):
            shadows += [
                (path, path.lstat().st_mtime_ns) for path in (environment.workdir / folder).glob(pattern)
            ]
    key = fingerprint(state, shadows, telling_variables(variables))
    cached = storage.Cached(environment.folder / "probe.json", key, dict[str, Any])
    if facts := cached.read():
        log.write(f"# probe, as last time: {facts}")
        return facts
    return cached.write(probe(environment, installed, scratch, log))


def _same(have: str, wanted: str) -> bool:
    """PyPI's 2.16.0 calls itself 2.16.0+cu132, so a local tag counts only where the wheel has one."""
    try:
        return Version(have if "+" in wanted else have.partition("+")[0]) == Version(wanted)
    except InvalidVersion:
        return False


def _mismatch(environment: Environment, facts: dict[str, str]) -> str:
    torch, accelerator = environment.lock.entry("torch"), environment.cell.accelerator
    if not Path(facts["file"]).resolve().is_relative_to(environment.venv.resolve()):
        return f"`import torch` finds {facts['file']}, not the cell's wheel. Check PYTHONPATH"
    if not _same(facts["version"], str(torch.version)):
        return f"torch {torch.version} was planned, but torch.__version__ is {facts['version'] or 'missing'}"
    build = _build(facts)
    any_build_will_do = accelerator == "cpu" and notes_of(torch).channel in ("pypi", "")
    # torch.version.hip is HIP's own version, which does not always follow ROCm's.
    matches = f"{build}.".startswith(f"{accelerator}.") or build == vendor_of(accelerator) == "rocm"
    if not matches and not any_build_will_do:
        return f"the cell needs a {accelerator} build of torch, and torch.version says {build}"
    if accelerator != "cpu" and not facts["device"]:
        return f"torch {facts['version']} finds no {accelerator} device. Check the driver"
    return ""


def _build(facts: dict[str, str]) -> str:
    if facts["hip"]:
        return f"rocm{facts['rocm']}"
    if facts["cuda"]:
        return f"cu{''.join(facts['cuda'].split('.')[:2])}"
    return "xpu" if facts["xpu"] else "cpu"
