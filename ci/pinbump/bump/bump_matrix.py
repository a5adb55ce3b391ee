"""The matrix of a bump: today's pin as baseline and the new one as the only candidate."""

from dataclasses import replace

from pinbump.matrix.axes import exact_version
from pinbump.model.cells import Cell, Pin, cell_id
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


def bump_matrix(matrix: Matrix, old: Pin, new: Pin) -> Matrix:
    cells: list[Cell] = []
    env: dict[str, dict[str, str]] = {}
    for template in templates(matrix, new.channel, new.torch):
        target = template.target
        baseline = Cell(cell_id(f"baseline-{old.label}", target), "baseline", old, *target)
        candidate = Cell(cell_id(new.label, target), "candidate", new, *target, baseline.id)
        cells += [baseline, candidate]
        env[baseline.id] = matrix.cell_env[template.baseline or template.id]
        env[candidate.id] = matrix.cell_env[template.id]
    return replace(matrix, cells=tuple(cells), cell_env=env)
