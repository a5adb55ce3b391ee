"""A matrix with other pins than its file has, as for a bump or `pinbump run VERSION`."""

from collections.abc import Callable
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pinbump.matrix.axes import default_channel, exact_version, pin_label
from pinbump.model.cells import LATEST, PYTHON_ALONE, Cell, Pin, cell_id, paired
from pinbump.model.settings import Matrix


def templates(matrix: Matrix, channel: str, version: str) -> list[Cell]:
    """One cell for each place where the new pin is tested.

    The matrix's own candidates on that channel say where, since `exclude` has shaped them.
    Without any, it is tested beside every baseline.
    """
    alike = [
        c for c in matrix.cells if c.role == "candidate" and c.pin.channel == channel and not c.pin.wheel
    ]
    alike.sort(key=lambda cell: exact_version(cell.pin.torch) != exact_version(version))
    by_target: dict[tuple[str, str, str], Cell] = {}
    baselines = [cell for cell in matrix.cells if cell.role == "baseline"]
    if matrix.cells[0].pin.python:  # the candidates have the matrix's Python
        baselines = [cell for cell in matrix.cells if cell.role == "candidate"]
    for cell in alike or baselines:
        by_target.setdefault(cell.target, cell)
    return list(by_target.values())


def candidate_for(matrix: Matrix, channel: str, version: Version) -> Pin | None:
    """The matrix's own candidate that stands for this torch. One that names it exactly comes first."""
    pins = [cell.pin for cell in matrix.cells if cell.role == "candidate" and not cell.pin.wheel]
    exact = [pin for pin in pins if exact_version(pin.torch) == version]
    if exact:
        return min(exact, key=lambda pin: pin.channel != channel)
    for pin in pins:
        if pin.channel == channel and not exact_version(pin.torch):
            takes = SpecifierSet("" if pin.torch == LATEST else pin.torch)
            if takes.contains(version.base_version):
                return pin
    return None


def bump_matrix(matrix: Matrix, old: Pin, new: Pin, base: Matrix | None = None, python: str = "") -> Matrix:
    """With `base`, each baseline has the variables that the old code's matrix gives it.

    With `python`, the new pin is tested on that one in place of any older, and beside any later.
    """
    old_env = {}
    for cell in base.cells if base else ():
        if base and cell.role == "baseline":
            old_env[cell.target] = base.cell_env[cell.id]
    cells: list[Cell] = []
    env: dict[str, dict[str, str]] = {}
    for template, pin in _on_python(templates(matrix, new.channel, new.torch), new, python):
        target = template.target
        baseline, candidate = paired(old, pin, target)
        cells += [baseline, candidate]
        env[baseline.id] = old_env.get(target, matrix.cell_env[template.baseline or template.id])
        env[candidate.id] = matrix.cell_env[template.id]
    return replace(matrix, cells=tuple(dict.fromkeys(cells)), cell_env=env)


def _on_python(cells: list[Cell], new: Pin, python: str) -> list[tuple[Cell, Pin]]:
    if not python:
        return [(cell, new) for cell in cells]

    def distance(cell: Cell) -> int:
        return Version(cell.python.rstrip("t")).minor - Version(python).minor

    nearest: dict[tuple[str, str], Cell] = {}
    for cell in sorted(cells, key=lambda cell: (distance(cell) > 0, abs(distance(cell)), len(cell.python))):
        nearest.setdefault((cell.accelerator, cell.os), cell)
    later = [cell for cell in cells if distance(cell) > 0 or cell.python == f"{python}t"]
    return [
        *((cell, replace(new, python=python)) for cell in nearest.values()),
        *((cell, new) for cell in later),
    ]


def with_versions(matrix: Matrix, version: str, baseline: str) -> Matrix:
    """With this version as the one candidate, and this baseline. Either may be empty."""
    old = matrix.cells[0].pin
    if baseline:
        old = replace(_like(old, baseline), install=old.install, python=old.python)
    if version:
        return bump_matrix(matrix, old, _candidate(matrix, version))
    cells: dict[str, Cell] = {}
    env: dict[str, dict[str, str]] = {}
    for cell in matrix.cells:
        if cell.role == "candidate":
            first, _ = paired(old, cell.pin, matrix.cell(cell.baseline).target)
            cells |= {first.id: first, cell.id: replace(cell, baseline=first.id)}
            env |= {first.id: matrix.cell_env[cell.baseline], cell.id: matrix.cell_env[cell.id]}
    return replace(matrix, cells=tuple(cells.values()), cell_env=env)


def _candidate(matrix: Matrix, wanted: str) -> Pin:
    """The matrix's own candidate of that version, or else one that is like its baseline."""
    for cell in matrix.cells:
        same = cell.pin.torch == wanted or (exact_version(wanted) or wanted) == exact_version(cell.pin.torch)
        if cell.role == "candidate" and same and (cell.pin.channel != "nightly" or ".dev" in wanted):
            return cell.pin
    return _like(matrix.cells[0].pin, wanted)


def _like(old: Pin, wanted: str) -> Pin:
    channel = default_channel(wanted)
    if channel == "release" and old.channel == "pypi":
        channel = "pypi"
    companions = tuple(replace(each, version=LATEST) for each in old.companions)
    return Pin(pin_label(channel, wanted), channel, wanted, companions=companions)


def with_python_alone(matrix: Matrix, can_run: Callable[[Cell], bool]) -> Matrix:
    """Where Python differs too, adds a candidate that has the old torch on the new Python, if that exists."""
    cells, env = list(matrix.cells), dict(matrix.cell_env)
    for cell in matrix.cells:
        if not cell.baseline_python or cell.pin.label == PYTHON_ALONE:
            continue
        baseline = matrix.cell(cell.baseline)
        pin = replace(baseline.pin, label=PYTHON_ALONE, python=cell.python)
        control = replace(cell, id=cell_id(PYTHON_ALONE, cell.target), pin=pin)
        if control.id not in env and not pin.wheel and can_run(control):
            cells.insert(cells.index(cell) + 1, control)
            env[control.id] = env[baseline.id]
    return replace(matrix, cells=tuple(cells), cell_env=env)


def overtaken_candidates(matrix: Matrix, new: Pin) -> list[str]:
    """The versions of the candidates that ask nothing once the baseline is `new`."""
    if matrix.cells[0].pin.torch == LATEST:
        return []
    target = Version(new.torch)
    today = exact_version(matrix.cells[0].pin.torch) or target
    versions = []
    for cell in matrix.cells:
        version = exact_version(cell.pin.torch) if cell.role == "candidate" and not cell.pin.wheel else None
        # One below today's pin is a lower bound, and goes on asking what it did.
        if version and (version == target or today < version < target):
            versions.append(str(version))
    return list(dict.fromkeys(versions))
