"""The matrix of a bump: today's pin as baseline and the new one as the only candidate."""

from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pinbump.matrix.axes import exact_version
from pinbump.model.cells import LATEST, Cell, Pin, cell_id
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
    for cell in alike or [cell for cell in matrix.cells if cell.role == "baseline"]:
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


def bump_matrix(matrix: Matrix, old: Pin, new: Pin, base: Matrix | None = None) -> Matrix:
    """With `base`, each baseline has the variables that the old code's matrix gives it."""
    old_env = {}
    for cell in base.cells if base else ():
        if base and cell.role == "baseline":
            old_env[cell.target] = base.cell_env[cell.id]
    cells: list[Cell] = []
    env: dict[str, dict[str, str]] = {}
    for template in templates(matrix, new.channel, new.torch):
        target = template.target
        baseline = Cell(cell_id(f"baseline-{old.label}", target), "baseline", old, *target)
        candidate = Cell(cell_id(new.label, target), "candidate", new, *target, baseline.id)
        cells += [baseline, candidate]
        env[baseline.id] = old_env.get(target, matrix.cell_env[template.baseline or template.id])
        env[candidate.id] = matrix.cell_env[template.id]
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
