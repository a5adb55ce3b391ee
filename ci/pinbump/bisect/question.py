"""What a bisection is asked: its ends, its target and its tests, from the arguments or the last report."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.version import Version

from pinbump.bisect.symptoms import Selections
from pinbump.evidence.calls import SCRIPTS, script_file, with_scripts
from pinbump.matrix.axes import exact_version, normal_version
from pinbump.matrix.load import load_matrix
from pinbump.model.cells import PYTHON_ALONE, Cell
from pinbump.model.settings import COMPANIONS_JOB, Locked, Matrix, Policy, Suite
from pinbump.model.specs import Request, Selection
from pinbump.model.triage import Category, Triage, Verdict
from pinbump.pipeline.folder import TRIAGE_FILE, RunFolder, shown_path
from pinbump.pipeline.scope import scope_of, select_cells
from pinbump.project.layout import reports_folder
from pinbump.util import storage
from pinbump.util.errors import InputError
from pinbump.util.outputs import LATEST
from pinbump.util.platforms import lacking_here
from pinbump.util.text import one_line


@dataclass(frozen=True)
class Choice:
    """One torch that may be tried."""

    version: Version
    channel: str
    python: str = ""  # if it is not the template's


@dataclass(frozen=True)
class Basis:
    """What stays the same from one torch to the next."""

    matrix: Matrix
    template: Cell  # the baseline whose target and companions every step has
    env: dict[str, str]
    selection: Selections
    scripts: dict[str, str] = field(default_factory=dict)  # by suite, when differences are followed


@dataclass(frozen=True)
class Question:
    basis: Basis
    good: Choice
    bad: Choice
    channel: str = ""  # of the wheels between the ends
    from_report: bool = False


def ask(request: Request, good: str, bad: str, channel: str) -> Question:
    """`good`, `bad` and `channel` are as typed, and may be empty."""
    question = _from_matrix(request, _typed("--bad", bad)) if bad else _from_report(request)
    matrix = question.basis.matrix
    if good:
        question = replace(question, good=_end(_typed("--good", good), matrix), from_report=False)
    elif not question.good.channel:
        raise InputError(f"the baseline of {matrix.path.name} is no exact version. Give --good.")
    ends = [question.good, question.bad]
    if channel and channel != "nightly":
        ends = [end if end.version.is_devrelease else replace(end, channel=channel) for end in ends]
    if ends[0].version >= ends[1].version:
        raise InputError(
            f"the good version, {ends[0].version}, must be older than the bad one, {ends[1].version}."
        )
    between = channel or ("nightly" if ends[0].channel == "nightly" else ends[1].channel)
    return replace(question, good=ends[0], bad=ends[1], channel=between)


def _typed(option: str, text: str) -> Version:
    try:
        version = exact_version(normal_version(text))
    except ValueError as error:
        raise InputError(f"{option}: {error}") from None
    if not version:
        raise InputError(f"{option} takes an exact version such as 2.12.0, not `{one_line(text)}`.")
    return version


def _end(version: Version, matrix: Matrix) -> Choice:
    """A version is on the channel where the matrix has it, or else on the baseline's."""
    if version.is_devrelease:
        return Choice(version, "nightly")
    pins = [cell.pin for cell in matrix.cells if not cell.pin.wheel and cell.pin.channel != "nightly"]
    named = (pin.channel for pin in pins if exact_version(pin.torch) == version)
    return Choice(version, next(named, "pypi" if pins and pins[0].channel == "pypi" else "release"))


def _runnable(cells: Sequence[Cell]) -> Cell:
    """The first of these that this machine can run."""
    reasons = [lacking_here(cell.accelerator, cell.os) for cell in cells]
    if all(reasons):
        raise InputError(f"{cells[0].id} cannot run here: {reasons[0]}.")
    return cells[reasons.index("")]


def _whole_suites(matrix: Matrix, request: Request) -> Selections:
    selections = dict(scope_of(matrix, replace(request, cells=())).selections)
    if request.keyword:
        selections.pop(COMPANIONS_JOB, None)
    return selections


def basis_of(request: Request) -> Basis:
    """The selected tests, on the first selected baseline that can run here."""
    matrix = load_matrix(request.matrix, request.profile, text=request.matrix_text)
    chosen = select_cells(matrix, request.cells)
    baseline = _runnable([cell for cell in matrix.cells if cell.id in chosen and cell.role == "baseline"])
    return Basis(matrix, baseline, matrix.cell_env[baseline.id], _whole_suites(matrix, request))


def _from_matrix(request: Request, bad: Version) -> Question:
    if request.from_run:
        raise InputError("--from takes the bad version from a report. Give it or --bad, not both.")
    basis = basis_of(request)
    pin = basis.template.pin
    today = exact_version(pin.torch)
    good = Choice(today, pin.channel) if today else Choice(bad, "")
    return Question(basis, good, _end(bad, basis.matrix))


def _from_report(request: Request) -> Question:
    folder = RunFolder(request.from_run or reports_folder(request.matrix.parent) / LATEST)
    if not (folder.path / TRIAGE_FILE).is_file():
        raise InputError(
            f"there is no report in {folder.path} to take the versions from. "
            "Give --good and --bad, or name a run with --from."
        )
    run, triage = folder.read_run(), storage.read_json(folder.path / TRIAGE_FILE, Triage)
    named = request.matrix != Request.matrix or not Path(run.matrix_file).is_file()
    path = request.matrix if named else Path(run.matrix_file)
    matrix = load_matrix(path, request.profile or run.profile, text=run.matrix_text)
    chosen = select_cells(replace(matrix, cells=run.cells), request.cells)
    cells = [cell for cell in run.cells if cell.id in chosen and not cell.pin.wheel]
    cells = [cell for cell in cells if cell.pin.label != PYTHON_ALONE]
    failing = {}
    if list(request.suites) != [SCRIPTS] or any(suite.name == SCRIPTS for suite in matrix.suites):
        suites = _whole_suites(matrix, request)
        failing = {cell: selection for cell in cells if (selection := _failing(triage, cell, suites))}
    differing = {cell: found for cell in cells if (found := _scripts(triage, cell, request.keyword))}
    if not failing and not differing:
        raise InputError(
            f"the report in {shown_path(folder.path)} has no new failure on a wheel of an index. "
            "Give --good and --bad."
        )
    bad = _runnable(list(failing or differing))
    baseline = next(cell for cell in run.cells if cell.id == bad.baseline)
    alike = [cell for cell in matrix.cells if cell.target == bad.target] or matrix.cells
    template = replace(baseline, python=bad.python)  # so that only torch differs between the steps
    basis = Basis(matrix, template, matrix.cell_env[alike[0].id], failing.get(bad, {}))
    if not failing:
        basis = _with_torch_alone(basis, differing[bad])
    return Question(basis, _reported_end(folder, baseline), _reported_end(folder, bad), from_report=True)


def _scripts(triage: Triage, cell: Cell, keyword: str) -> dict[str, str]:
    """Those of the cell's differences, by name: the blocking ones if there are any."""
    found = [each for each in with_scripts(triage) if cell.id in each.cells and not each.known]
    found = [each for each in found if keyword.lower() in f"{each.name}: {each.change}".lower()]
    found = [each for each in found if each.blocks] or found
    return {Path(script_file(each)).stem: each.data["script"] for each in found}


def _with_torch_alone(basis: Basis, scripts: dict[str, str]) -> Basis:
    """Each script is a suite, and nothing of the project is installed or built."""
    suites = tuple(Suite(name, "command", ("python", "-I", "-c", text)) for name, text in scripts.items())
    bare = replace(basis.matrix, suites=suites, checks=(), install=(), setup=(), locked=Locked(declined=True))
    template = replace(basis.template, pin=replace(basis.template.pin, companions=(), install=()))
    selection = {name: Selection() for name in scripts}
    return Basis(replace(bare, policy=Policy()), template, basis.env, selection, scripts)


def _reported_end(folder: RunFolder, cell: Cell) -> Choice:
    """The version that the cell had in that run, whatever `latest` means by now."""
    result = folder.read_result(cell.id)
    lock = None if result and result.installed else folder.read_lock(cell.id)
    version = result.installed.torch if result and result.installed else lock and lock.versions["torch"]
    if not (found := Version(Version(version).public) if version else exact_version(cell.pin.torch)):
        raise InputError(f"the report does not say which torch {cell.id} had. Give --good and --bad.")
    return Choice(found, cell.pin.channel)


def _failing(triage: Triage, cell: Cell, suites: Selections) -> Selections:
    tests: dict[str, list[str]] = {}
    for test in triage.tests:
        if test.cell == cell.id and test.category.section is Category.NEW and not test.known:
            tests.setdefault(test.suite, []).append(test.nodeid)
    jobs = {
        suite
        for problem in triage.problems
        if problem.effect is Verdict.REGRESSION and cell.id in problem.cells
        for suite in problem.suites
    }
    failing = {}
    for suite, whole in suites.items():
        if suite in tests and all(tests[suite]):
            failing[suite] = replace(whole, nodeids=tuple(tests[suite]))
        elif suite in tests or suite in jobs:
            failing[suite] = whole
    return failing
