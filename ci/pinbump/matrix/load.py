"""Reading matrix.yaml, with a profile laid over it."""

import os
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from packaging.utils import canonicalize_name

from pinbump.formats.declared import requirement_name
from pinbump.matrix import install_steps as steps
from pinbump.matrix import keys
from pinbump.matrix.checks import beside
from pinbump.matrix.command import notebook_problem
from pinbump.matrix.expansion import CELL_KEYS, Expansion, expand
from pinbump.matrix.forms import Fields
from pinbump.matrix.locked import check_locked
from pinbump.matrix.suites import default_suites
from pinbump.matrix.values import expanded_index_url
from pinbump.model.settings import Indexes, Matrix, PinSettings, Policy, Suite
from pinbump.pins import scan
from pinbump.util.errors import InputError
from pinbump.util.pyproject import read_pyproject, table_at
from pinbump.util.text import one_line, suggest
from pinbump.util.yaml_nodes import Node, noting_pasted_spaces, parse_document, read_document

# Every matrix has this profile, unless it defines its own of that name.
_FULL = "full"
_PROFILE_LIMIT = 100


def load_matrix(
    path: Path,
    profile: str = "",
    *,
    text: str = "",
    profile_may_be_missing: bool = False,
    pins_may_be_missing: bool = False,
) -> Matrix:
    """Check the whole file, every profile included, and return the matrix of one.

    `text` stands in for a file that does not exist.
    With `pins_may_be_missing` nothing will be run, so the file, its pins and its paths need not exist.
    """
    profiles = _read_file(path, pins_may_be_missing, text)
    if profile_may_be_missing and profile not in profiles:
        profile = ""
    fields, matrix = _choose(profiles, profile, path)
    if not pins_may_be_missing:
        _check_paths(fields, matrix)
    return replace(matrix, indexes=_expanded_indexes(fields))


def load_policy(path: Path, profile: str = "") -> Policy:
    """For a command that only triages. It reads no index, so their variables need not be set."""
    return _choose(_read_file(path, pins_may_be_missing=True), profile, path)[1].policy


def _read_file(path: Path, pins_may_be_missing: bool, text: str = "") -> dict[str, tuple[Fields, Matrix]]:
    """By profile."""
    stand_in = parse_document(b"{baseline: latest, candidates: latest}", str(path))
    with noting_pasted_spaces(path):
        if path.exists() or not (text or pins_may_be_missing):
            document = read_document(path)
        else:
            document = (
                parse_document(text.encode(), "the matrix that `pinbump init` would write")
                if text
                else stand_in
            )
        top = keys.DOCUMENT.nodes(document)
        if pins_may_be_missing:
            top = keys.DOCUMENT.nodes(stand_in) | top
        fields = _read_profiles(document, top)
        matrices = _build_matrices(fields, path.absolute())
    profiles = {name: (fields[name], matrices[name]) for name in fields}
    profiles.setdefault(_FULL, (fields[""], replace(matrices[""], profile=_FULL, tier="full")))
    return profiles


def _choose(profiles: dict[str, tuple[Fields, Matrix]], profile: str, path: Path) -> tuple[Fields, Matrix]:
    if profile not in profiles:
        names = [name for name in profiles if name]
        raise InputError(f"{path} has no profile `{profile}`. {suggest(profile, names)}")
    return profiles[profile]


def settings_in(folder: Path) -> PinSettings:
    """The `pins` key of a folder's matrix.yaml. The file is optional, and its other keys are not checked."""
    path = folder / "matrix.yaml"
    if not path.is_file():
        return PinSettings()
    document = read_document(path)
    if document.is_mapping:
        for key, node in document.entries().items():
            if key.lower() == "pins":
                return PinSettings(**keys.PIN_SETTINGS.read(node).values)
    return PinSettings()


def _read_profiles(document: Node, top: dict[str, Node]) -> dict[str, Fields]:
    """Each profile laid over the top level, which is itself the profile with no name."""
    nodes = top["profiles"].entries() if "profiles" in top else {}
    if len(nodes) > _PROFILE_LIMIT:
        one_too_many = list(nodes.values())[_PROFILE_LIMIT]
        raise one_too_many.error(f"the file has more than {_PROFILE_LIMIT} profiles. Split it.")
    profiles = {"": keys.PROFILE.read_nodes(document, top)}
    for name, node in nodes.items():
        profiles[name] = keys.PROFILE.read_nodes(node, top | keys.PROFILE.nodes(node))
    return profiles


def _build_matrices(profiles: dict[str, Fields], path: Path) -> dict[str, Matrix]:
    survey = cache(partial(scan, path.parent))
    matrices = {}
    used_excludes: set[int] = set()
    for name, fields in profiles.items():
        expansion = expand(fields, partial(survey, fields["pins"]))
        used_excludes |= expansion.used_excludes
        matrices[name] = _build_matrix(fields, expansion, path, name)
    _check_excludes(profiles, used_excludes)
    return matrices


def _build_matrix(top: Fields, expansion: Expansion, path: Path, profile: str) -> Matrix:
    cells = expansion.cells()
    lines = steps.flatten(tuple(line for step in top["install"] for line in step.requirements), path.parent)
    built = ["."] if top["setup"] or top["locked"].file else []
    installs_executorch = any(_is_executorch(line, path.parent) for line in (*lines, *built)) or any(
        companion.name == "executorch" for cell in cells for companion in cell.pin.companions
    )
    suites = top.get("suites", default_suites(installs_executorch))
    return Matrix(
        path=path,
        profile=profile,
        cells=cells,
        cell_env={cell.id: expansion.env_of(cell) for cell in cells},
        suites=suites,
        checks=beside(top["checks"], suites),
        policy=_build_policy(top),
        installs_executorch=installs_executorch,
        **top.without(*CELL_KEYS, "suites", "checks", "known", "blocking"),
    )


def _build_policy(top: Fields) -> Policy:
    if "blocking" not in top:
        return Policy(top["known"])
    blocking = top["blocking"]
    return Policy(
        top["known"],
        flaky_blocks=blocking["flaky"],
        blocking_observations=blocking["observations"],
        blocking_advisories=blocking["checks"],
    )


def _is_executorch(line: str, project: Path) -> bool:
    if not (path := steps.local_path(line)):
        return requirement_name(line) == "executorch"
    pyproject = read_pyproject(project / path, ignore_errors=True)
    if pyproject:
        return canonicalize_name(str(table_at(pyproject, "project").get("name"))) == "executorch"
    return Path(path).name.startswith("executorch-")


def _expanded_indexes(top: Fields) -> Indexes:
    indexes: Indexes = top["indexes"]
    nodes = keys.INDEXES.nodes(top.nodes["indexes"]) if "indexes" in top else {}
    if "pytorch" in nodes:
        indexes = replace(indexes, pytorch=expanded_index_url(nodes["pytorch"]))
    if "pypi" in nodes:
        indexes = replace(indexes, pypi=expanded_index_url(nodes["pypi"]))
    return indexes


def _check_excludes(profiles: dict[str, Fields], used: set[int]) -> None:
    for fields in profiles.values():
        for entry in fields["exclude"]:
            if id(entry.node.raw) not in used:
                raise entry.node.error(
                    "this `exclude` entry matches no candidate cell. Check its values against `candidates`, "
                    "`accelerators`, `python` and `os`, or remove it."
                )


def _items(top: Fields, key: str) -> list[Node]:
    return top.nodes[key].items() if key in top else []


def _check_paths(top: Fields, matrix: Matrix) -> None:
    for node, step in zip(_items(top, "install"), matrix.install, strict=True):
        steps.check_files(node, step, matrix.project)
    for pin in (top["baseline"], *top["candidates"], *top["include"]):
        for node in _items(pin, "install"):
            steps.check_files(node, steps.read_step(node), matrix.project)
    if "locked" in top:
        check_locked(top.nodes["locked"], matrix.locked, matrix.project)
    for node, path in zip(_items(top, "share"), matrix.share, strict=True):
        shared = Path(os.path.normpath(matrix.project.resolve() / path))
        if matrix.project.resolve().is_relative_to(shared):
            raise node.error(
                "`share` names a file or a folder of data, and not one that holds the project. "
                "To run in the checkout itself, write `checkout: shared`."
            )
    named = [(node, node.text()) for node in _items(top, "models")]
    if "suites" in top and top.nodes["suites"].is_mapping:
        named += zip(top.nodes["suites"].entries().values(), map(_first_path, matrix.suites), strict=True)
    for node, path in named:
        if not os.path.exists(matrix.project / path):
            raise node.error(
                f"`{one_line(path)}` does not exist. Paths start at the folder of the matrix file."
            )
        if path.endswith(".ipynb") and (problem := notebook_problem(matrix.project / path)):
            raise node.error(f"`{one_line(path)}` {problem}.")


def _first_path(suite: Suite) -> str:
    if suite.run_by.script:
        return suite.arguments[0]
    takes_path = (
        suite.kind == "pytest"
        and not suite.arguments[0].startswith("-")
        and "--pyargs" not in suite.arguments
    )
    return suite.arguments[0].partition("::")[0] if takes_path else "."
