"""Running `uv pip compile` with a project's sources and settings, for a cell or for a bump."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import tomli_w
from packaging.utils import canonicalize_name

from pinbump.formats.declared import ProjectPart, as_requirement, requirement_name
from pinbump.locks.sources import Sources
from pinbump.locks.uv import Uv
from pinbump.model.companions import comes_with_torch
from pinbump.util.process import Finished
from pinbump.util.pyproject import PYPROJECT, read_toml
from pinbump.util.storage import short_hash
from pinbump.wheels.targets import WheelTarget


@dataclass
class ResolverInput:
    """The input of one resolution."""

    lines: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    # uv reads these itself, so that [tool.uv.sources] applies to them.
    parts: list[ProjectPart] = field(default_factory=list)
    # The requirements that the folders among the lines are known to have.
    brought: list[str] = field(default_factory=list)
    overrides: Sequence[str] = ()
    excluded: Sequence[str] = ()
    overruled: Collection[str] = ()  # the packages whose constraints and overrides in the settings give way


@dataclass
class Compiler:
    """It adds to `uv.sources` what each failure teaches, so a later resolution starts from there."""

    uv: Uv
    target: WheelTarget
    scratch: Path
    python_options: Sequence[str | Path]
    held: Collection[str] = ()  # the torch family, of which the project's settings say nothing
    own_needs: Sequence[str] = ()  # what pinbump and torch require, whatever the project does
    _of_any_age: set[str] = field(default_factory=set)

    def compile(self, request: ResolverInput, output: Path, options: Sequence[str | Path] = ()) -> Finished:
        """uv keeps the versions that it finds in `output`, wherever the requirements allow."""
        preferred = output.read_bytes() if output.exists() else b""
        sources = self.uv.sources
        unpinned = {*request.excluded, *sources.chosen_by_uv}
        sources.search_indexes_of([*request.overrides, *sources.names_under("override-dependencies")])
        lines = [*request.lines, *request.brought, *(line for part in request.parts for line in part.lines())]
        needed = self.target.needed(filter(None, map(as_requirement, lines)))
        used = {requirement_name(each.name) for each in needed if not each.url}
        used -= {requirement_name(each.name) for each in needed if each.url}
        while True:
            output.write_bytes(preferred)
            command = self._command(request, sorted((used & sources.assigned.keys()) - unpinned))
            finished = self.uv.attempt([*command, "--output-file", output, *options])
            names = _names_in(output) if finished.ok else _names_in_failure(finished)
            # Only a direct requirement can be given an index, so one that turns up becomes that.
            found = (names & sources.assigned.keys()) - used - unpinned
            if not found and (finished.ok or not self._widen(names, finished, used)):
                return finished
            used |= found

    def _widen(self, names: set[str], failure: Finished, used: set[str]) -> bool:
        """Lift what is in the way of a resolution, where that lets in no stranger. False if nothing is."""
        sources = self.uv.sources
        if "No solution found" not in failure.tail:
            return False
        before = (len(sources.assigned), len(self._of_any_age))
        lacking = re.findall(r"([\w.-]+)\s+was\s+not\s+found\s+in\s+the\s+(?:package|provided)", failure.tail)
        for name in names - sources.assigned.keys():
            is_ours = name in lacking and not sources.asks_pypi and name in self._own_packages
            if is_ours or (sources.asks_pypi and self._is_copied_from_pypi(name)):
                sources.assign(name, "")
                used.add(name)
        # The project's `exclude-newer` is from before the new torch.
        if "exclude-newer" in sources.settings:
            self._of_any_age |= {
                name for name in names if comes_with_torch(name)
            } | names & self._own_packages
        return before != (len(sources.assigned), len(self._of_any_age))

    def _is_copied_from_pypi(self, name: str) -> bool:
        """Whether the first index that has this package has one of PyPI's files, and so the same project."""
        reader = self.uv.reader
        for index in self.uv.sources.searched:
            listed = reader.files_at(index["url"], name, is_flat=index.get("format") == "flat")
            if listed:
                page = reader.page("pypi", "", name)
                on_pypi = {link.sha256 for link in (*page.links, *page.sdists)}
                return bool(page.links or page.sdists) and (
                    (listed[-1].sha256 or reader.sha256(listed[-1].url)) in on_pypi
                )
        return False

    @cached_property
    def _own_packages(self) -> set[str]:
        return set(self.own_versions())

    def own_versions(self) -> dict[str, str]:
        """What `own_needs` come to on PyPI, with no setting of the project."""
        uv = replace(self.uv, sources=Sources(self.uv.reader.access))
        plain = Compiler(uv, self.target, self.scratch, self.python_options)
        output = self.scratch / "own-needs.txt"
        plain.compile(ResolverInput(list(self.own_needs), excluded=list(self.held)), output)
        return versions_in(output)

    def _command(self, request: ResolverInput, pinned: Sequence[str]) -> list[str | Path]:
        sources = self.uv.sources
        command: list[str | Path] = ["pip", "compile", "--quiet", self._file("wanted.txt", request.lines)]
        if pinned:
            command.append(self._project_with_indexes(pinned))
        for part in request.parts:
            command += [part.pyproject] if part.main else []
            command += [f"--extra={name}" for name in part.extras]
            command += [f"--group={part.pyproject}:{name}" for name in part.groups]
        lists = {
            "constraints": request.constraints,
            "overrides": request.overrides,
            "excludes": request.excluded,
        }
        for option, lines in lists.items():
            if lines:  # as a URI: uv splits the value at spaces
                command += [f"--{option}", self._file(f"{option}.txt", lines).as_uri()]
        overridden = list(map(requirement_name, request.overrides))
        config = self.uv.config_file(self.scratch, self.held, [*request.overruled, *overridden])
        command += [f"--no-sources-package={name}" for name in sorted(sources.settled)]
        command += [f"--exclude-newer-package={name}=false" for name in sorted(self._of_any_age)]
        return [*command, "--config-file", config, *self.python_options]

    def _project_with_indexes(self, names: Sequence[str]) -> Path:
        """Only a pyproject.toml can tell uv to take one package from one index, so this writes one."""
        sources = self.uv.sources
        indexes = {}
        for name in names:
            url = sources.assigned[name]
            label = f"index-{short_hash(url)}"
            indexes[name] = sources.indexed_by_uv.get(name) or sources.index_at(url) | {"name": label}
        distinct = {index["name"]: index | {"explicit": True, "default": False} for index in indexes.values()}
        settings = {
            "index": list(distinct.values()),
            "sources": {name: {"index": index["name"]} for name, index in indexes.items()},
        }
        project = {"name": "packages-with-an-index", "version": "0", "dependencies": names}
        (self.scratch / "indexed").mkdir(exist_ok=True)
        text = tomli_w.dumps({"project": project, "tool": {"uv": settings}})
        return self._file(f"indexed/{PYPROJECT}", [text])

    def _file(self, name: str, lines: Sequence[str]) -> Path:
        (self.scratch / name).write_text("\n".join(lines), "utf-8")
        return self.scratch / name


def versions_in(output: Path) -> dict[str, str]:
    """From compiled requirements."""
    return dict(re.findall(r"(?m)^([\w.-]+)(?:\[.*\])?==(\S+)", output.read_text("utf-8")))


def _names_in(output: Path) -> set[str]:
    """The packages that a resolution takes from indexes."""
    if output.suffix != ".toml":
        return set(versions_in(output))
    packages = read_toml(output).get("packages", ())
    return {package["name"] for package in packages if package.keys() & {"wheels", "sdist"}}


def _names_in_failure(failure: Finished) -> set[str]:
    """The packages that uv names. A word of its sentences may be among them."""
    before_a_version = re.findall(r"([\w.-]+)(?=[=<>!~\[{]|\s+was\s+not\s+found|\s+has\s+no)", failure.tail)
    after_a_verb = re.findall(r"(?:versions?\s+of|depends?\s+on|require)\s+([\w.-]+)", failure.tail)
    return {canonicalize_name(word.rstrip(".")) for word in (*before_a_version, *after_a_verb)}
