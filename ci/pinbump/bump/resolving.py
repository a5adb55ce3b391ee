"""Whether the bumped requirements resolve with no override, and if not, which of them is in the way."""

import os
import re
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from html import escape
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from pinbump.bump.requirement_sets import RequirementSet
from pinbump.formats.declared import as_requirement, requirement_name
from pinbump.locks.compiling import Compiler, ResolverInput, versions_in
from pinbump.locks.sources import Sources
from pinbump.locks.uv import Uv
from pinbump.model.cells import Pin
from pinbump.model.companions import BOUND_TO_TORCH, comes_with_torch
from pinbump.pins import Move
from pinbump.pins.names import package_named
from pinbump.util import secrets
from pinbump.util.errors import PinbumpError
from pinbump.util.platforms import SYSTEMS
from pinbump.util.process import Finished
from pinbump.util.text import one_line, without_credentials
from pinbump.wheels.family import Family, Lacking
from pinbump.wheels.targets import WheelTarget


@dataclass
class Resolution:
    """What resolving has shown so far, as a sentence for each line or set, however many sets hold it."""

    obstacles: dict[str, str] = field(default_factory=dict)
    unchecked: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class SetResolver:
    """Resolves one set for one target, beside the new torch and the companions that move with it."""

    uv: Uv
    scratch: Path
    move: Move
    target: WheelTarget
    wanted: RequirementSet
    preferred: Mapping[str, str]  # versions to keep where they fit
    old_torch: str
    # Shared by all resolvers. A compiler learns from each failure, and equal sets need not learn it again.
    compilers: dict[object, Compiler]

    def versions(self) -> dict[str, str] | None:
        """What the set installs, less the lines that fail by themselves. None if it does not resolve."""
        lines = self._requirements()
        if self._is_for_another_torch(lines):
            return None
        return self._versions(self._resolve_rest(lines, lambda line: None))

    def _resolve_rest(self, lines: list[str], on_culprit: Callable[[str], None]) -> Finished:
        """uv explains one conflict at a time, so its culprits leave `lines` and the rest is tried again."""
        while not (whole := self._resolve(lines)).ok and (culprits := self._culprits(lines, whole)):
            for line in culprits:
                on_culprit(line)
                lines.remove(line)
        return whole

    def check(self, known_lines: Collection[str], found: Resolution) -> dict[str, str] | None:
        """As `versions`, and explains. What is wrong on any torch with one of `known_lines` is old news."""
        lines = self._requirements()
        if self._is_for_another_torch(lines):
            return None
        whole = self._resolve_rest(lines, lambda line: self._explain(line, known_lines, found))
        if whole.ok:
            return self._versions(whole)
        rest = {line for line in lines if requirement_name(line) not in self._moving}
        name = self.wanted.name
        if rest <= set(known_lines) and not self._resolve(lines, with_torch=False).ok:
            found.unchecked.setdefault(name, f"{name} does not resolve here on any torch: {_words(whole)}")
        else:
            found.obstacles.setdefault(name, f"{name} does not resolve: {_words(whole)}")
        return None

    def check_fallbacks(self, before: Mapping[str, str], after: Mapping[str, str], found: Resolution) -> None:
        """An installer tries ever older releases of a package, until one allows this torch."""
        fallen = [name for name in after if Version(after[name]) < Version(before.get(name, after[name]))]
        chosen = {*self._moving, *self.move.others}
        for line in filter(None, map(as_requirement, self.wanted.lines)):
            name = requirement_name(line.name)
            if name in fallen and not line.specifier.contains(before[name], prereleases=True):
                chosen.add(name)
        chosen.update(self._compiler.own_versions() if fallen else ())
        for name in fallen:
            kept = f"{name}>={Version(before[name]).public}"
            if (
                name in chosen
                or comes_with_torch(name)
                or name in found.obstacles
                or self._resolve([kept]).ok
            ):
                continue
            found.obstacles[name] = (
                f"{self.wanted.name}: {name} would fall back from {before[name]} to {after[name]}. "
                f"{self._newest_torch_for(name, kept)} To take the old release all the same, "
                f"require {name}=={after[name]}."
            )

    def _newest_torch_for(self, name: str, line: str) -> str:
        newest = self._version_of("torch", self._resolve([line], older_torch=True))
        if not newest:
            return ""
        sentence = f"The newest torch that {name} allows is {newest}"
        python = f" --python {self.move.python}" if self.move.python else ""
        return f"{sentence}: `pinbump bump {newest}{python}`." if newest != self.old_torch else f"{sentence}."

    @property
    def _moving(self) -> dict[str, str]:
        return {"torch": self.move.torch, **self.move.companions}

    def _requirements(self) -> list[str]:
        """A local tag is dropped: builds are checked apart, and this target need not have that one."""
        lines = []
        for line in self.wanted.lines:
            requirement = as_requirement(line)
            if requirement and not self.target.needs(requirement):
                continue
            if requirement and package_named(requirement.name):
                if not requirement.url:
                    lines.append(_without_local_tag(line))
            elif not line.startswith("-") or line.startswith("-e "):
                lines.append(line)
        return list(dict.fromkeys(lines))

    def _is_for_another_torch(self, lines: Iterable[str]) -> bool:
        """As a group of lower bounds is, whose own pin or range of torch the bump has left alone."""
        for requirement in filter(None, map(as_requirement, lines)):
            operators = {each.operator for each in requirement.specifier}
            could_not_move = "!=" in operators or (self.move.channel == "nightly" and "==" not in operators)
            if (
                requirement.name.lower() == "torch"
                and self._excludes_target(requirement)
                and not could_not_move
            ):
                return True
        return False

    def _excludes_target(self, requirement: Requirement) -> bool:
        version = self._moving.get(requirement.name.lower())
        return version is not None and not requirement.specifier.contains(version, prereleases=True)

    def _culprits(self, lines: Sequence[str], failure: Finished) -> list[str]:
        """The lines that uv names, and that fail all by themselves. A path or a URL could go by any name."""
        if not self._resolve([]).ok:
            return []
        named = set(re.findall(r"[a-z0-9][a-z0-9-]*", failure.tail.lower()))
        suspects = [line for line in lines if requirement_name(line) in {"", *named}]
        return [line for line in suspects if not self._resolve([line]).ok]

    def _explain(self, line: str, known_lines: Collection[str], found: Resolution) -> None:
        if line in found.obstacles:
            return
        subject = f"{self.wanted.name}: {one_line(line)}"
        requirement = as_requirement(line)
        if requirement and self._excludes_target(requirement):
            found.obstacles[line] = f"{subject} excludes {self._moving[requirement.name.lower()]}. Widen it."
            return
        on_any_torch = self._resolve([line], with_torch=False)
        if not on_any_torch.ok:
            is_old = line in known_lines or not requirement or package_named(requirement.name)
            sentences = found.unchecked if is_old else found.obstacles
            sentences.setdefault(
                line, f"{subject} does not resolve here on any torch: {_words(on_any_torch)}"
            )
            return
        sentence = f"{subject} cannot be installed with torch {self.move.torch}."
        if requirement and not requirement.url:
            sentence += f" {self._remedy(requirement, on_any_torch)}"
        found.obstacles[line] = f"{sentence} uv says: {_words(self._resolve([line]))}"

    def _remedy(self, requirement: Requirement, today: Finished) -> str:
        name = requirement_name(str(requirement))
        extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
        later = f"{name}{extras}>{self._version_of(name, today) or 0}"
        first = self._version_of(name, self._resolve([later], lowest=name))
        if not first:
            newest = self._newest_torch_for(name, later.replace(">", ">="))
            return f"No later release of {name} fits. {newest}".strip()
        if self.move.others.get(name) == first:
            return (
                f"Its first release that fits is {first}, and --with cannot edit this line: do that by hand."
            )
        return f"Its first release that fits is {first}: bump again with --with {name}=={first}."

    def _resolve(
        self, lines: Sequence[str], *, with_torch: bool = True, lowest: str = "", older_torch: bool = False
    ) -> Finished:
        """With `lowest`, that package gets its oldest version that fits, whatever constrains it today."""
        constraints = []
        for line in self.wanted.lines:
            name = requirement_name(line.removeprefix("-c "))
            if line.startswith("-c ") and name and name != lowest:
                constraints.append(_without_local_tag(line[3:]))
        request = ResolverInput(list(lines), constraints, overruled=[lowest])
        if older_torch:  # uv gives the first line its newest version
            request = ResolverInput([f"torch<{self.move.torch}", *lines], overruled=["torch"])
        elif with_torch:
            request.lines.append(f"torch=={self.move.torch}")
            constraints += [f"{name}=={version}" for name, version in self.move.companions.items()]
        else:
            request.excluded = list(self._moving)
        arguments = ["--no-header", "--no-annotate"]
        if lowest:
            arguments.append("--resolution=lowest-direct")
        if self.move.channel == "nightly" or "--pre" in self.wanted.lines:
            arguments.append("--prerelease=allow")
        if stale := {line for line in lines if line.startswith("file:")} - self._compiler.refreshed:
            # uv does not see a change in a file that setup.py reads. A whole refresh would be slow.
            self._compiler.compile(ResolverInput(sorted(stale)), self._output, ["--no-deps", "--refresh"])
            self._compiler.refreshed |= stale
        preferred = {} if lowest or older_torch else self.preferred
        self._output.write_text("".join(f"{name}=={each}\n" for name, each in preferred.items()), "utf-8")
        finished = self._compiler.compile(request, self._output, arguments)
        self._raise_on_outage(finished)
        return finished

    @property
    def _output(self) -> Path:
        return self.scratch / "resolved.txt"

    def _versions(self, resolved: Finished) -> dict[str, str] | None:
        """Of the latest resolution."""
        return versions_in(self._output) if resolved.ok else None

    def _version_of(self, name: str, resolved: Finished) -> str:
        version = (self._versions(resolved) or {}).get(name)
        return Version(version).public if version else ""

    @property
    def _compiler(self) -> Compiler:
        key = (self.wanted.lines, self.wanted.folder, self.target, self.move.torch, self.move.channel)
        if key not in self.compilers:
            self.compilers[key] = self._new_compiler()
        return self.compilers[key]

    def _new_compiler(self) -> Compiler:
        reader, folder = self.uv.reader, self.wanted.folder
        sources = Sources.read(reader.access, folder, self.wanted.lines, folder, os.environ)
        for key in ("constraint-dependencies", "override-dependencies"):
            lines = sources.settings.get(key, [])
            sources.settings[key] = [_without_local_tag(e) if isinstance(e, str) else e for e in lines]
        try:
            pin = Pin("", self.move.channel, self.move.torch)
            wheels = Family(reader, folder, pin, self.target).wheels(Version(self.move.torch), {})
        except Lacking:  # uv explains that
            wheels = ()
        family = {*self._moving, *BOUND_TO_TORCH, *(wheel.name for wheel in wheels)}
        family.update(filter(package_named, map(requirement_name, self.wanted.lines)))
        sources.put_first(self._index_of(family), family)
        options = [
            f"--python={sys.executable}",
            f"--python-version={self.target.full_python}",
            f"--python-platform={SYSTEMS[self.target.system].uv_platform}",
        ]
        needs = [
            str(requirement)
            for wheel in wheels
            for requirement in self.target.needed(
                reader.requirements(wheel.url, wheel.sha256, wheel.has_metadata)
            )
            if requirement_name(requirement.name) not in family
        ]
        return Compiler(replace(self.uv, sources=sources), self.target, self.scratch, options, (), needs)

    def _index_of(self, family: Iterable[str]) -> str:
        """Writes an index of these packages alone, with their files on the channel that was tested."""
        reader, folder = self.uv.reader, Path(tempfile.mkdtemp(dir=self.scratch))
        for name in family:
            page = reader.page(self.move.channel, self.target.accelerator, name)
            own = reader.builds(self.move.channel, name, self.target)
            if name in self._moving and Version(self._moving[name]) not in own:
                continue  # as a companion may be, it is PyPI's
            links = own.values() if package_named(name) else (*page.links, *page.sdists)
            anchors = [
                f'<a href="{escape(reader.access.with_credentials(link.url))}"'
                f' data-core-metadata="{str(link.has_metadata).lower()}"{" data-yanked" * link.yanked}></a>'
                for link in links
            ]
            if anchors:
                (folder / name).mkdir()
                (folder / name / "index.html").write_text("\n".join(anchors), "utf-8")
        return folder.as_uri()

    def _raise_on_outage(self, finished: Finished) -> None:
        """An index of the matrix that does not answer says nothing of the requirements."""
        failed = re.search(r"Failed to fetch:? `?(\w+://[^\s`]+)", finished.tail)
        access = self.uv.reader.access
        indexes = tuple(secrets.mask(without_credentials(url)) for url in (access.pypi, access.pytorch))
        if not finished.ok and failed and without_credentials(failed[1]).startswith(indexes):
            raise PinbumpError(
                f"{self.wanted.name} cannot be resolved now: {_words(finished)} Nothing was written."
            )


def _without_local_tag(line: str) -> str:
    return re.sub(r"(?<=\d)\+[\w.]+", "", line) if package_named(requirement_name(line)) else line


def _words(failure: Finished) -> str:
    return one_line(uv_words(failure.tail), 500)


def uv_words(output: str) -> str:
    """uv's explanation, without its drawing and its hints."""
    flat = " ".join(re.sub("[│├╰─▶×]", " ", output).split())  # noqa: RUF001
    start = re.search(r"Because .*", flat) or re.search(r"(?:error: |Failed to ).*", flat)
    return (start[0] if start else flat).partition(" hint: ")[0]
