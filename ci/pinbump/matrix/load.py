"""Reading matrix.yaml, with a profile laid over it."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name

from pinbump.matrix import install_steps as steps
from pinbump.matrix.axes import SYSTEM_ALIASES
from pinbump.matrix.expansion import expand
from pinbump.matrix.pin_settings import read_settings
from pinbump.matrix.policy import read_policy
from pinbump.matrix.suites import default_suites, read_command, read_suites
from pinbump.model.settings import Indexes, Matrix, PinSettings, Suite
from pinbump.pins import Survey, scan
from pinbump.util.errors import InputError
from pinbump.util.pyproject import read_pyproject, table_at
from pinbump.util.text import one_line, suggest
from pinbump.util.yaml_nodes import Node, noting_pasted_spaces, parse_document, read_document

PROFILE_KEYS = (
    *("baseline", "candidates", "accelerators", "python", "os", "companions", "exclude", "include", "env"),
    *("install", "suites", "indexes", "known", "blocking", "reruns", "tier", "models", "shims"),
    *("checkout", "pins", "after_bump", "runners"),
)
_ALIASES = {"accelerator": "accelerators", "pythons": "python", "candidate": "candidates"}
# Every matrix has this profile, unless it defines its own of that name.
_FULL = "full"
_DEFAULT_RERUNS = 5
_PROFILE_LIMIT = 100


def load_matrix(
    path: Path, profile: str = "", *, profile_may_be_missing: bool = False, pins_may_be_missing: bool = False
) -> Matrix:
    """Check the whole file, every profile included, and return the matrix of one.

    With `pins_may_be_missing` nothing will be run, so the file, its pins and its paths need not exist.
    """
    stand_in = parse_document(b"{baseline: latest, candidates: latest}", str(path))
    with noting_pasted_spaces(path):
        document = stand_in if pins_may_be_missing and not path.exists() else read_document(path)
        top = stand_in.fields(PROFILE_KEYS) if pins_may_be_missing else {}
        top |= document.fields((*PROFILE_KEYS, "profiles"), _ALIASES)
        fields, matrix = _choose(document, top, path.absolute(), profile, profile_may_be_missing)
    if not pins_may_be_missing:
        _check_paths(fields, matrix)
    return replace(matrix, indexes=_read_indexes(fields.get("indexes"), expand_variables=True))


def _choose(
    document: Node, top: dict[str, Node], path: Path, profile: str, may_be_missing: bool
) -> tuple[dict[str, Node], Matrix]:
    profiles = top.pop("profiles").entries() if "profiles" in top else {}
    for node in list(profiles.values())[_PROFILE_LIMIT:]:
        raise node.error(f"the file has more than {_PROFILE_LIMIT} profiles. Split it.")
    variants = {"": top} | {
        name: top | node.fields(PROFILE_KEYS, _ALIASES) for name, node in profiles.items()
    }
    for key, example in (
        ("baseline", "{channel: release, torch: 2.11.0}"),
        ("candidates", "[{torch: latest}]"),
    ):
        if key not in top:
            raise document.error(f"`{key}` is missing. Add a line such as `{key}: {example}`.")
    used_excludes: set[int] = set()
    survey = cache(partial(scan, path.parent))
    matrices = {name: _read(fields, path, name, used_excludes, survey) for name, fields in variants.items()}
    _check_excludes(variants, used_excludes)
    if profile == _FULL and _FULL not in matrices:
        variants[_FULL], matrices[_FULL] = top, replace(matrices[""], profile=_FULL, tier="full")
    if profile not in matrices and may_be_missing:
        profile = ""
    if profile not in matrices:
        raise InputError(
            f"{document.file} has no profile `{profile}`. {suggest(profile, {*profiles, _FULL})}"
        )
    return variants[profile], matrices[profile]


def _items(top: dict[str, Node], key: str) -> list[Node]:
    return top[key].items() if key in top else []


def _read(
    top: dict[str, Node],
    path: Path,
    profile: str,
    used_excludes: set[int],
    survey: Callable[[PinSettings], Survey],
) -> Matrix:
    pins = read_settings(top.get("pins"))
    expansion = expand(top, lambda: survey(pins))
    used_excludes |= expansion.used_excludes
    cells = expansion.cells()
    install = tuple(map(steps.read_step, _items(top, "install")))
    lines = steps.flatten(tuple(line for step in install for line in step.requirements), path.parent)
    installs_executorch = any(_is_executorch(line, path.parent) for line in lines) or any(
        companion.name == "executorch" for cell in cells for companion in cell.pin.companions
    )
    return Matrix(
        path=path,
        profile=profile,
        cells=cells,
        cell_env={cell.id: expansion.env_of(cell) for cell in cells},
        install=install,
        suites=read_suites(top["suites"]) if "suites" in top else default_suites(installs_executorch),
        indexes=_read_indexes(top.get("indexes"), expand_variables=False),
        policy=read_policy(top),
        reruns=top["reruns"].whole_number() if "reruns" in top else _DEFAULT_RERUNS,
        tier=top["tier"].choice(("default", "full")) if "tier" in top else "default",
        checkout=top["checkout"].choice(("auto", "copy", "shared")) if "checkout" in top else "auto",
        models=tuple(item.text() for item in _items(top, "models")),
        shims=tuple(item.text() for item in _items(top, "shims")),
        installs_executorch=installs_executorch,
        pins=pins,
        after_bump=tuple(map(read_command, _items(top, "after_bump"))),
        runners=_read_runners(top.get("runners")),
    )


def _read_runners(node: Node | None) -> tuple[tuple[str, tuple[str, ...]], ...]:
    entries = node.entries() if node else {}
    return tuple(
        (
            SYSTEM_ALIASES.get(pattern.lower(), pattern.lower()),
            tuple(label.text() for label in labels.items() or [labels]),
        )
        for pattern, labels in entries.items()
    )


def _is_executorch(line: str, project: Path) -> bool:
    if not (path := steps.local_path(line)):
        return steps.requirement_name(line) == "executorch"
    pyproject = read_pyproject(project / path, ignore_errors=True)
    if pyproject:
        return canonicalize_name(str(table_at(pyproject, "project").get("name"))) == "executorch"
    return Path(path).name.startswith("executorch-")


def _read_indexes(node: Node | None, *, expand_variables: bool) -> Indexes:
    fields = node.fields(("pytorch", "pypi", "timeout")) if node else {}
    urls = {key: _read_url(fields[key], expand_variables) for key in ("pytorch", "pypi") if key in fields}
    return Indexes(timeout=fields["timeout"].seconds() if "timeout" in fields else Indexes.timeout, **urls)


def _read_url(node: Node, expand_variables: bool) -> str:
    def variable(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise node.error(f"{node.name} uses the environment variable {found[1]}, which is not set.")
        return os.environ[found[1]]

    if "${" in node.text() and not expand_variables:
        return node.text()
    url = re.sub(r"\$\{(\w+)\}", variable, node.text()).rstrip("/")
    try:
        parts = urlsplit(url)
        usable = parts.scheme == "file" or (
            parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        )
    except ValueError:
        usable = False
    if not usable:
        raise node.error(
            f"{node.name} is an address that starts with https://, http:// or file://. "
            "Percent-encode any symbol in a password."
        )
    return url


def _check_excludes(variants: dict[str, dict[str, Node]], used: set[int]) -> None:
    for fields in variants.values():
        for node in _items(fields, "exclude"):
            if id(node.raw) not in used:
                raise node.error(
                    "this `exclude` entry matches no candidate cell. Check its values against `candidates`, "
                    "`accelerators`, `python` and `os`, or remove it."
                )


def _check_paths(top: dict[str, Node], matrix: Matrix) -> None:
    for node, step in zip(_items(top, "install"), matrix.install, strict=True):
        steps.check_files(node, step, matrix.project)
    named = [(node, node.text()) for node in _items(top, "models")]
    if "suites" in top and top["suites"].is_mapping:
        named += zip(top["suites"].entries().values(), map(_first_path, matrix.suites), strict=True)
    for node, path in named:
        if not os.path.exists(matrix.project / path):
            raise node.error(
                f"`{one_line(path)}` does not exist. Paths start at the folder of the matrix file."
            )


def _first_path(suite: Suite) -> str:
    takes_path = (
        suite.kind == "pytest"
        and not suite.arguments[0].startswith("-")
        and "--pyargs" not in suite.arguments
    )
    return suite.arguments[0].partition("::")[0] if takes_path else "."
