"""The `locked` key: which lock a project has, and which part of it a cell installs."""

from dataclasses import replace
from pathlib import Path, PurePath

from pinbump.formats import declared
from pinbump.formats.declared import ProjectPart
from pinbump.formats.locks import FORMATS, format_of
from pinbump.formats.locks.base import LockFormat
from pinbump.matrix.forms import Form, Table
from pinbump.matrix.install_steps import flatten, local_path, parse_step
from pinbump.model.cells import Cell
from pinbump.model.settings import InstallStep, Locked, Matrix
from pinbump.util.errors import InputError
from pinbump.util.pyproject import PYPROJECT, read_pyproject, table_at
from pinbump.util.text import one_line
from pinbump.util.yaml_nodes import Node

_NAMES = ", ".join(each.name for each in FORMATS if each.is_installable)


def locked_form(table: Table) -> Form:
    def read(node: Node) -> Locked:
        if node.is_empty or (not node.is_mapping and node.text().lower() in ("false", "no", "off", "none")):
            return Locked(declined=True)
        fields = table.read(node)
        found = format_of(fields["file"])
        if not found or not found.is_installable:
            raise node.error(
                f"`locked` takes {_NAMES}, but not `{one_line(fields['file'])}`. "
                "A requirements file goes under `install`, after `-r`."
            )
        return Locked(**fields.values)

    return Form(read, {"anyOf": [table.schema, {"const": False}]})


def home_of(locked: Locked, project: Path) -> Path:
    """The folder of the project that is locked. A workspace's member has its lock further up."""
    folder, project = (project / locked.file).resolve().parent, project.resolve()
    is_member = project.is_relative_to(folder) and (project / PYPROJECT).is_file()
    return project if is_member or not (folder / PYPROJECT).is_file() else folder


def chosen_part(locked: Locked, project: Path) -> ProjectPart:
    """With no `groups`, they are those that the lock's own tool installs by default."""
    home = home_of(locked, project)
    groups = locked.groups
    if groups is None:
        kind = format_in(locked)
        groups = tuple(kind.default_groups(kind.load(project / locked.file), read_pyproject(home)))
    return ProjectPart(home / PYPROJECT, True, groups, locked.extras)


def format_in(locked: Locked) -> LockFormat:
    found = format_of(locked.file)
    assert found  # the key takes no other file
    return found


def check_locked(node: Node, locked: Locked, project: Path) -> None:
    """Stop at a lock that is missing or damaged, before anything is downloaded."""
    if not locked.file:
        return
    path = project / locked.file
    if not path.is_file():
        raise node.error(
            f"`{one_line(locked.file)}` does not exist. Paths start at the folder of the matrix file."
        )
    kind = format_in(locked)
    try:
        lock = kind.load(path)
    except InputError as error:
        raise node.error(str(error)) from None
    for key in kind.required_keys:
        if key not in lock:
            raise node.error(f"{locked.file} is damaged: it has no `{key}`. Restore it, or lock again.")
    home = home_of(locked, project)
    document = read_pyproject(home)
    if not document and kind.needs_pyproject:
        raise node.error(f"{locked.file} cannot be read without the {PYPROJECT} that it was made from.")
    groups = [*declared.groups_in(document), *kind.own_groups(lock)]
    extras = [*declared.extras_in(document), *lock.get("extras", ())]
    try:
        for name in locked.groups or ():
            declared.check_names([name], groups, f"the project has no dependency group `{one_line(name)}`.")
        if "optional-dependencies" not in table_at(document, "project").get("dynamic", ()):
            for name in locked.extras:
                declared.check_names([name], extras, f"the project has no extra `{one_line(name)}`.")
    except ValueError as error:
        raise node.error(str(error)) from None


def steps_of(matrix: Matrix, cell: Cell) -> tuple[InstallStep, ...]:
    """All that a cell installs: the locked project if it is a package, `install`, and its pin's own."""
    own = [replace(parse_step(text), overrules=True) for text in cell.pin.install]
    steps = (*matrix.install, *own)
    if not matrix.locked.file:
        return steps
    project = matrix.project.resolve()
    home = home_of(matrix.locked, project)
    document = read_pyproject(home)
    lines = flatten(tuple(line for step in steps for line in step.requirements), project)
    installed = [(project / path).resolve() for path in map(local_path, lines) if path]
    if home in installed or not declared.is_package(home, document):
        return steps
    path = "." if home == project else f"./{PurePath(matrix.locked.file).parent.as_posix()}"
    extras = [name for name in matrix.locked.extras if declared.is_among(name, declared.extras_in(document))]
    line = f"-e {path}[{','.join(extras)}]" if extras else f"-e {path}"
    unisolated = table_at(document, "tool", "uv").get("no-build-isolation-package", ())
    isolated = not declared.is_among(declared.name_in(document), unisolated)
    return (InstallStep((line,), isolated=isolated), *steps)
