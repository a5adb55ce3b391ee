"""--base: the baseline runs on the merge base's code and pin."""

from dataclasses import dataclass, replace
from pathlib import Path

import filelock

from pinbump.matrix.axes import exact_version, normal_version, pin_label
from pinbump.matrix.load import load_matrix
from pinbump.model.cells import Cell, Pin, paired
from pinbump.model.results import SetupFailed
from pinbump.model.settings import Matrix
from pinbump.pins import Mention, Survey, scan
from pinbump.pins.mentions import agree
from pinbump.project.copies import Copy
from pinbump.project.originals import CopyRules, Originals
from pinbump.util import git, storage
from pinbump.util.errors import InputError, PinbumpError


@dataclass(frozen=True)
class Base:
    commit: str
    matrix: Matrix  # the merge base's own, in a checkout of it
    notes: tuple[str, ...]


def load_base(head: Matrix, ref: str) -> Base:
    commit = git.merge_base(head.project, ref)
    root = (git.root_of(head.project) or head.project).resolve()
    path = (
        _check_out(root, commit, CopyRules.of(head))
        / head.path.parent.resolve().relative_to(root)
        / head.path.name
    )
    if not path.is_file():
        note = f"The merge base has no {head.path.name}, so the baseline runs its code with this change's"
        return Base(commit, _lent_matrix(head, path), (note,) if head.path.exists() else ())
    try:
        matrix = load_matrix(path, head.profile, profile_may_be_missing=True)
    except InputError as error:
        raise InputError(
            f"--base: the matrix of the merge base {commit[:10]} cannot be used. {error}"
        ) from None
    dropped = sorted({suite.name for suite in matrix.suites} - {suite.name for suite in head.suites})
    notes = (f"Suites that the change removed: {', '.join(dropped)}",) if dropped else ()
    return Base(commit, replace(matrix, indexes=head.indexes, tier=head.tier, share=head.share), notes)


def _check_out(root: Path, commit: str, rules: CopyRules) -> Path:
    """The commit's files, with what git ignores in the work tree, such as the tests' data."""
    folder = storage.cache_folder().resolve() / "checkouts" / f"{storage.short_hash(str(root))}-{commit[:12]}"
    storage.private_folder(folder)
    with filelock.FileLock(folder / ".lock"):
        if not (folder / ".whole").exists():
            git.check_out(root, commit, folder / root.name)
            (folder / ".whole").touch()
        originals = Originals.read(folder / root.name, rules).with_data_of(
            Originals.read(root, rules).protected()
        )
        originals.keep_spares()
        copy = Copy(root, folder / "with-data")
        try:
            copy.update(originals, lambda neighbour: neighbour, for_a_build=False)
        except SetupFailed as failed:
            raise PinbumpError(f"--base: the copy of {commit[:10]} cannot be made: {failed}.") from None
    return copy.path


def _lent_matrix(head: Matrix, path: Path) -> Matrix:
    """The change's matrix for the merge base's code, whose own files say which torch it had."""
    if not path.parent.is_dir():
        raise InputError(
            f"--base: the merge base has no folder {head.project.name}, so it has no code to run."
        )
    own = head.cells[0].pin
    pin = pin_as_written(own, scan(path.parent, head.pins)) or own
    if pin.channel == "pypi" and own.channel == "release":  # files that name no index do not rule it out
        pin = replace(pin, label=pin_label(own.channel, pin.torch), channel=own.channel)
    cells = [replace(cell, pin=pin) if cell.role == "baseline" else cell for cell in head.cells]
    return replace(head, path=path, cells=tuple(cells))


def pin_as_written(baseline: Pin, survey: Survey) -> Pin | None:
    """The torch that a project's files pin. Its matrix says best where that comes from, if it agrees."""
    current = survey.current_or_range()
    if not current:
        return None
    version, channel = normal_version(current[0]), current[1]
    if baseline.torch == version or (
        exact_version(version) and exact_version(baseline.torch) == exact_version(version)
    ):
        return baseline
    return replace(baseline, label=pin_label(channel, version), channel=channel, torch=version, wheel="")


def rebased(head: Matrix, base: Matrix, *, only_pin: bool) -> Matrix:
    """The change's matrix with the merge base's pin as baseline, and its own pin as a candidate."""
    old = base.cells[0].pin
    cells: dict[str, Cell] = {}
    env: dict[str, dict[str, str]] = {}
    for own in (cell for cell in head.cells if cell.role == "baseline"):
        baseline, moved = paired(old, own.pin, own.target)
        candidates = {moved.id: (moved, own.id)} if only_pin or own.pin != old else {}
        if not only_pin:
            candidates = {c.id: (c, c.id) for c in head.cells if c.baseline == own.id} | candidates
        cells[baseline.id] = baseline
        env[baseline.id] = base.cell_env.get(baseline.id, head.cell_env[own.id])
        for cell, origin in candidates.values():
            other_python = baseline.python if baseline.python != cell.python else ""
            cells[cell.id] = replace(cell, baseline=baseline.id, baseline_python=other_python)
            env[cell.id] = head.cell_env[origin]
    return replace(head, cells=tuple(cells.values()), cell_env=env)


def check_new_pin_is_tested(head: Matrix, base: Matrix) -> None:
    """If the change moved the pin and left the matrix behind, the old torch would pass against itself."""
    baseline = head.cells[0].pin
    if any(cell.pin != baseline for cell in head.cells):
        return
    before = {mention.version for mention in _torch_pins(base)}
    tested = exact_version(baseline.torch)
    for mention in _torch_pins(head):
        if mention.version not in before and not (tested and agree(mention.version, str(tested))):
            raise InputError(
                f"{mention.place} now pins torch {mention.version}, but the baseline of "
                f"{head.path.name} is still {baseline.torch}, so the new pin would not be tested. "
                "Move the baseline too, or write `baseline: repo`."
            )


def _torch_pins(matrix: Matrix) -> list[Mention]:
    pins = []
    for mention in mentions_in(matrix):
        decides = mention.role in ("live", "lock") and not mention.is_set_apart and not mention.is_baseline
        if decides and mention.package == "torch" and mention.version:
            pins.append(mention)
    return pins


def mentions_in(matrix: Matrix) -> tuple[Mention, ...]:
    """A merge base may lack the project's folder."""
    return scan(matrix.project, matrix.pins).mentions if matrix.project.is_dir() else ()
