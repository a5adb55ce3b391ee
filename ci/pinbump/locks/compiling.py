"""Running `uv pip compile` with a project's sources and settings, for a cell or for a bump."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress
from pathlib import Path

import tomli_w
from packaging.utils import canonicalize_name

from pinbump.formats.declared import ProjectPart, as_requirement, requirement_name
from pinbump.locks.sources import Sources, Table
from pinbump.locks.uv import Uv
from pinbump.model.companions import comes_with_torch
from pinbump.util import storage
from pinbump.util.process import Finished
from pinbump.util.pyproject import PYPROJECT, read_toml
from pinbump.wheels.index_reader import in_parallel
from pinbump.wheels.targets import WheelTarget

_INDEXED = "packages-with-an-index"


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
    locate: Callable[[Path], Path] = Path  # a folder of the project, as the cell has it
    asked_only_pypi: bool = False  # in the latest resolution, but for the packages that have an index
    refreshed: set[str] = field(default_factory=set)  # local projects whose requirements uv has read anew
    _of_any_age: set[str] = field(default_factory=set)

    def compile(self, request: ResolverInput, output: Path, options: Sequence[str | Path] = ()) -> Finished:
        """uv keeps the versions that it finds in `output`, wherever the requirements allow."""
        sources = self.uv.sources
        sources.search_indexes_of([*request.overrides, *sources.names_under("override-dependencies")])
        resolve = partial(
            self._resolve, request, output, output.read_bytes() if output.exists() else b"", options
        )
        finished, every = resolve(), sources.indexes
        self.asked_only_pypi = not sources.searched
        copies = (
            self._only_copies(sources.pooled, _names_in(output)) if finished.ok and sources.asks_pypi else []
        )
        if not copies:
            return finished
        # Asked first, an index of copies holds packages at its own few versions. pip would not let it.
        answer = output.read_bytes()
        try:
            sources.indexes = [index for index in every if index not in copies]
            again = resolve()
            if again.ok and self._only_copies(copies, _names_in(output)) == copies:
                self.asked_only_pypi = not sources.searched
                return again
        finally:
            sources.indexes = every
        output.write_bytes(answer)
        return finished

    def _resolve(
        self, request: ResolverInput, output: Path, preferred: bytes, options: Sequence[str | Path]
    ) -> Finished:
        sources = self.uv.sources
        unpinned = {*request.excluded, *sources.chosen_by_uv}
        if sources.asks_pypi and not sources.searched:
            unpinned.update(name for name, url in sources.assigned.items() if sources.is_pypi(url))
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
            if not found and (finished.ok or not self._widen(names, finished, used, lines)):
                return replace(
                    finished, tail=re.sub(rf"{_INDEXED}\s+depends\s+on", "you require", finished.tail)
                )
            used |= found

    def _widen(self, names: set[str], failure: Finished, used: set[str], lines: Sequence[str]) -> bool:
        """Lift what is in the way of a resolution, where that lets in no stranger. False if nothing is."""
        sources = self.uv.sources
        if "No solution found" not in failure.tail:
            return False
        if any(map(comes_with_torch, names)) and {*self.own_needs} <= {*lines}:
            # A dozen more come with torch, and each would cost a resolution of its own.
            names = names | set(filter(comes_with_torch, self._own_packages))
        before = (len(sources.assigned), len(self._of_any_age))
        lacking = re.findall(r"([\w.-]+)\s+was\s+not\s+found\s+in\s+the\s+(?:package|provided)", failure.tail)
        if sources.asks_pypi:
            # uv reports one conflict at a time, so the direct requirements are looked at too.
            suspects = sorted((names | used) - sources.assigned.keys() - {*self.held})
            from_pypi = list(compress(suspects, in_parallel(self.uv.is_copied_from_pypi, suspects)))
        else:
            from_pypi = [name for name in {*lacking} - sources.assigned.keys() if name in self._own_packages]
        for name in from_pypi:
            sources.assign(name, "")
            used.add(name)
        # The project's `exclude-newer` is from before the new torch.
        if "exclude-newer" in sources.settings:
            self._of_any_age.update(filter(comes_with_torch, names), names & self._own_packages)
        return before != (len(sources.assigned), len(self._of_any_age))

    def _only_copies(self, indexes: Sequence[Table], names: Collection[str]) -> list[Table]:
        """Those of the indexes that have nothing of their own among these packages, nor for a build."""
        names = [*names, *self.uv.sources.for_builds]
        return [
            index
            for index in indexes
            if False not in in_parallel(partial(self.uv.is_copy_of_pypi, index), names)
        ]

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
        ignored, constraints = sources.to_ignore(self.held), list(request.constraints)
        if ignored:
            # Once told to pass over any source, uv no longer finds a workspace's members.
            for name in sorted(sources.members.keys() - sources.for_builds):
                ignored.append(name)
                constraints.append(f"{name} @ {self.locate(sources.members[name]).as_uri()}")
        lists = {
            "constraints": constraints,
            "overrides": request.overrides,
            "excludes": request.excluded,
        }
        for option, lines in lists.items():
            if lines:  # as a URI: uv splits the value at spaces
                command += [f"--{option}", self._file(f"{option}.txt", lines).as_uri()]
        overridden = list(map(requirement_name, request.overrides))
        config = self.uv.config_file(self.scratch, self.held, [*request.overruled, *overridden])
        command += [f"--no-sources-package={name}" for name in ignored]
        command += [f"--exclude-newer-package={name}=false" for name in sorted(self._of_any_age)]
        return [*command, "--config-file", config, *self.python_options]

    def _project_with_indexes(self, names: Sequence[str]) -> Path:
        """Only a pyproject.toml can tell uv to take one package from one index, so this writes one."""
        sources = self.uv.sources
        indexes = {}
        for name in names:
            url = sources.assigned[name]
            label = f"index-{storage.short_hash(url)}"
            indexes[name] = sources.indexed_by_uv.get(name) or sources.index_at(url) | {"name": label}
        distinct = {index["name"]: index | {"explicit": True, "default": False} for index in indexes.values()}
        settings = {
            "index": list(distinct.values()),
            "sources": {name: {"index": index["name"]} for name, index in indexes.items()},
        }
        project = {"name": _INDEXED, "version": "0", "dependencies": names}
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
