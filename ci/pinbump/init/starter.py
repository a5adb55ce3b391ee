"""A first matrix.yaml for a project, from what its files show. `run` uses the same where there is none."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from pinbump.formats.declared import as_requirement, requirement_name
from pinbump.formats.locks import FORMATS
from pinbump.init.files import ASIDE, StarterFiles
from pinbump.init.installing import FirstInstall, choose_install, member_steps
from pinbump.init.packages import WELL_KNOWN, conda_counterparts, on_pypi, undeclared
from pinbump.init.testing import (
    extras_for_tests,
    groups_for_tests,
    only_scripts,
    pytest_arguments,
    pytest_settings,
    python_files_in,
)
from pinbump.init.versions import Side, TwoTorches, VersionChooser
from pinbump.locks.notes import project_name
from pinbump.matrix.axes import default_channel
from pinbump.matrix.install_steps import flatten
from pinbump.matrix.load import load_matrix
from pinbump.matrix.locked import chosen_part
from pinbump.model.cells import LATEST, Companion, Pin
from pinbump.model.companions import KNOWN_COMPANIONS
from pinbump.model.settings import Locked
from pinbump.model.specs import Request
from pinbump.pins import Survey, scan
from pinbump.pins.mentions import leading_version
from pinbump.pipeline.machine import reader_for
from pinbump.util.errors import InputError, PinbumpError
from pinbump.util.platforms import running_system
from pinbump.util.text import count, printable
from pinbump.wheels.family import Family, Lacking
from pinbump.wheels.http import Outage
from pinbump.wheels.index_reader import IndexReader
from pinbump.wheels.targets import WheelTarget

# What in the project's source calls for each built-in suite.
_BUILTIN_USES = {
    "export": re.compile(
        r"(?m)^[^#\n]*(torch\.export\b|from torch import export\b|(from|import) executorch\b)"
    ),
    "aoti": re.compile(r"(?m)^[^#\n]*(aoti_compile_and_package|aoti_load_package|\baot_compile|\baot_load)"),
    "tosa": re.compile(r"(?m)^\s*(from|import) executorch\.backends\.arm\b"),
}
# Parts of torch do not import without these, though it does not require them.
_NEEDED_BY_CHECKS = ("numpy", "pyyaml", "expecttest")
_MOST_NAMED = 12


@dataclass(frozen=True)
class Starter:
    text: str
    notes: tuple[str, ...]  # what its reader must know or decide
    old: Version | None = None
    new: Version | None = None
    lacks_pin: bool = False

    def moves_nothing(self, request: Request) -> bool:
        """Whether the project is on the new torch already. The user may ask for any two, even equal ones."""
        if request.baseline or not (self.old and self.new):
            return False
        return self.old == self.new or (self.old > self.new and not request.version)


def matrix_to_write(project: Path, *, for_github: bool = False) -> Starter:
    files, survey = StarterFiles(project.resolve()), scan(project)
    try:
        return _Writer(files, survey, _reader(project)).for_init(for_github)
    except (Outage, InputError) as error:
        starter = _Writer(files, survey, None).for_init(for_github)
        note = f"The versions were chosen without PyPI, so check them: {error}"
        return replace(starter, notes=(*starter.notes, printable(note)))


def matrix_to_run(
    project: Path, wanted: str, baseline: str, *, only_checks: bool = False, for_command: bool = False
) -> Starter:
    """On PyPI's wheels: that is the one index whose mirror is known without a matrix."""
    writer = _Writer(StarterFiles(project.resolve()), scan(project), _reader(project), for_command)
    try:
        return writer.for_now(wanted or LATEST, baseline, only_checks)
    except Outage as outage:
        raise PinbumpError(str(outage)) from None


def matrix_to_bump(survey: Survey, project: Path, wanted: str, *, for_command: bool) -> Starter:
    """On the index that the project's pin names, since a bump must test what it writes."""
    try:
        return _Writer(StarterFiles(project.resolve()), survey, _reader(project), for_command).for_bump(
            wanted
        )
    except Outage as outage:
        raise PinbumpError(str(outage)) from None


def _reader(project: Path) -> IndexReader:
    return reader_for(load_matrix(project / "matrix.yaml", pins_may_be_missing=True))


@dataclass
class _Writer:
    files: StarterFiles
    survey: Survey
    reader: IndexReader | None
    for_command: bool = False  # it runs in place of the tests, and may import any of the project's files

    def __post_init__(self) -> None:
        self._notes: list[str] = []
        self._pinned: dict[str, str] = {}

    def for_init(self, for_github: bool) -> Starter:
        body = self._project_lines()
        chooser = VersionChooser(
            self.files, self.survey, self.reader, self._pinned, must_be_here=not for_github
        )
        chosen = chooser.choose()
        old, new = chooser.versions_of(chosen)
        if old and old == new:
            self._notes.append(
                f"The baseline is the latest release, {old}. To look ahead, use the nightly candidate."
            )
        return self._starter(chosen, body)

    def for_bump(self, wanted: str) -> Starter:
        body = self._project_lines()
        return self._starter(
            VersionChooser(self.files, self.survey, self.reader, self._pinned).choose(wanted), body
        )

    def for_now(self, wanted: str, baseline: str, only_checks: bool) -> Starter:
        body = [] if only_checks else self._project_lines()
        chooser = VersionChooser(self.files, self.survey, self.reader, self._pinned, not only_checks)
        if not baseline and not chooser.names_torch:
            raise InputError(
                f"{self.files.root} has no matrix.yaml, and no pin of torch. Run this at the root of a "
                "project that requires torch, or name the torch that it uses today: --baseline VERSION"
            )
        chosen = chooser.choose(wanted, baseline)
        old, new = chooser.versions_of(chosen)
        chosen = replace(
            chosen, old=_from_pypi(chosen.old), new=_from_pypi(replace(chosen.new, torch=str(new or wanted)))
        )
        if only_checks:
            return replace(self._for_checks(chosen, old, new), old=old, new=new)
        return replace(
            self._starter(chosen, body), old=old, new=new, lacks_pin=not self.survey.has_pin_to_move
        )

    def _starter(self, chosen: TwoTorches, body: list[str], old_companions: Sequence[str] = ()) -> Starter:
        old, new = chosen.old, chosen.new
        keys = [f"channel: {old.channel}", "torch: repo" if chosen.is_repos else f'torch: "{old.torch}"']
        keys += [f'python: "{old.python}"'] if old.python != new.python else []
        keys += [f"companions: {_yaml(old_companions)}"] if old_companions else []
        remark = " # read from the project's own pin" if chosen.is_repos else ""
        lines = [
            "# Is it safe to move this project's PyTorch pin? `pinbump run` answers.",
            f"baseline: {{{', '.join(keys)}}}{remark}",
            "candidates:",
            f"  - {{channel: {new.channel}, torch: {_word(new.torch)}}}",
        ]
        if new.channel != "nightly":
            lines.append("  # - {channel: nightly, torch: latest}")
        lines += ["accelerators: [cpu] # also cu130, rocm7.2, xpu, ...", f'python: "{new.python}"', *body]
        return Starter("\n".join(lines) + "\n", tuple(map(printable, (*chosen.notes, *self._notes))))

    def _for_checks(self, chosen: TwoTorches, old: Version | None, new: Version | None) -> Starter:
        """Two torches, the companions that the code imports, and nothing of the project."""
        self._notes.append(
            "With no matrix.yaml, the project's dependencies are neither installed nor checked. "
            "`pinbump run` does both."
        )
        imported = self.files.imported(self.files.python_files, also_inner=True) - self.files.own_modules
        before, after = [], []
        for companion in KNOWN_COMPANIONS:
            name = companion.name
            if not companion.is_compiled or name not in imported:
                continue
            pinned = leading_version(each for each in self.survey.live(name) if each.is_exact)
            why = self._lacks(chosen.old, old, Companion(name, pinned or LATEST))
            why = why or self._lacks(chosen.new, new, Companion(name))
            if not pinned and not companion.follows_torch:  # only the project can say which one fits
                why = "the project pins no version of it"
            if why:
                self._notes.append(f"The uses of {name} were not checked: {why}")
            else:
                before.append(f"{name}=={pinned}" if pinned else name)
                after.append(name)
        body = [f"companions: {_yaml(after)}", f"install: {_yaml(on_pypi(self.reader, _NEEDED_BY_CHECKS))}"]
        return self._starter(chosen, [*body, "suites: none", "checkout: shared"], before)

    def _lacks(self, side: Side, version: Version | None, companion: Companion) -> str:
        assert self.reader
        pin = Pin("", side.channel, side.torch, companions=(companion,))
        target = WheelTarget("cpu", side.python, running_system())
        try:
            Family(self.reader, self.files.root, pin, target).wheels(version, {})
        except Lacking as lacking:
            return str(lacking)
        return ""

    def _project_lines(self) -> list[str]:
        """All that follows the versions."""
        files = self.files
        tests = pytest_arguments(files)
        groups = groups_for_tests(files)
        extras = extras_for_tests(files, tests, groups)
        install = choose_install(files, groups, extras)
        suites = {"unit": tests} if tests else {}
        if files.members:
            suites = self._with_members(tests, install)
        self._add_what_is_not_declared(install, groups, extras, suites)
        self._notes += _left_out(files, extras)
        lines = []
        if companions := self._companions():
            lines.append(f"companions: [{', '.join(companions)}] # from torch's index, matched to torch")
        if install.lock:
            lines.append(_locked_line(files, install.lock, groups, extras))
        if install.install:
            lines += ["install: # in order; torch stays put", *(f"  - {_yaml(s)}" for s in install.install)]
        if install.setup:
            lines += ["setup: # builds the project against each torch"]
            lines += [f"  - {_yaml(step)}" for step in install.setup]
        # Those that run unittest as they are imported need no arguments.
        scripts = [name for name in only_scripts(files) if "parse_args(" not in files.text(name)]
        if others := [name for name in only_scripts(files) if name not in scripts[:_MOST_NAMED]]:
            self._notes.append(
                f"pytest cannot import these tests, so run each as a command: {_listed(others)}."
            )
        if not suites and not scripts and not self.for_command:
            self._notes.append("No tests were found. Add yours, or a command, under `suites` in matrix.yaml.")
        return [*lines, *_suite_lines(suites, scripts[:_MOST_NAMED], _builtin_suites(files))]

    def _with_members(self, tests: list[str], install: FirstInstall) -> dict[str, list[str]]:
        """A suite for each member of a workspace, since their test modules often share names."""
        files, suites = self.files, {}
        has_testpaths = "testpaths" in pytest_settings(files)
        for folder in files.members:
            member = StarterFiles(files.root / folder)
            if not (own := pytest_arguments(member)):
                continue
            groups = groups_for_tests(member)
            install.install += member_steps(member, folder, groups, extras_for_tests(member, own, groups))
            paths = [f"{folder}/{word}" if (member.root / word).exists() else word for word in own]
            if not (
                has_testpaths and set(python_files_in(files, paths)) <= set(python_files_in(files, tests))
            ):
                suites[_suite_name(folder)] = paths
        if not has_testpaths:
            tests = [
                path for path in tests if not f"{path}/".startswith(tuple(f"{m}/" for m in files.members))
            ]
        return {"unit": tests, **suites} if python_files_in(files, tests) else suites

    def _add_what_is_not_declared(
        self, install: FirstInstall, groups: list[str], extras: list[str], suites: dict[str, list[str]]
    ) -> None:
        files, locked = self.files, _locked_versions(self.files)
        if files.conda.file and not install.lock:
            conda = conda_counterparts(files, self.reader, locked)
            # Where the project also tells pip what it needs, that decides the versions.
            by_pip = set(map(requirement_name, self._requirements(install, groups, extras))) - {""}
            new = [line for line in conda.lines if requirement_name(line) not in by_pip]
            install.install = list(dict.fromkeys([*new, *install.install]))
            if conda.left_out:
                self._notes.append(
                    f"These of {files.conda.file} have no known counterpart on PyPI, and were left out: "
                    f"{', '.join(conda.left_out)}. Add any that are needed to `install`."
                )
        lines = self._requirements(install, groups, extras)
        for requirement in filter(None, map(as_requirement, lines)):
            if found := re.fullmatch(r"==(\d+(?:\.\d+)+)(?:\.\*)?", str(requirement.specifier)):
                locked[requirement_name(requirement.name)] = found[1]
        family = {each.name for each in KNOWN_COMPANIONS}
        self._pinned = {name: locked[name] for name in WELL_KNOWN if name in locked and name not in family}
        if not install.lock:
            tested = python_files_in(files, [path for paths in suites.values() for path in paths])
            own = [name for name in files.python_files if not ASIDE.search(name)]
            runnable = [name for name in files.names if name.endswith((".py", ".ipynb"))]
            imported = files.imported(runnable if self.for_command else tested or own)
            missing = on_pypi(self.reader, undeclared(files, lines, imported, str(pytest_settings(files))))
            install.install += missing
            if missing:
                self._notes.append(
                    f"Imported but not required by the project, so added: {', '.join(missing)}."
                )

    def _requirements(self, install: FirstInstall, groups: list[str], extras: list[str]) -> list[str]:
        """What the project and these steps require, as far as that can be read."""
        files = self.files
        lines = files.requirements(main=True, groups=tuple(groups), extras=tuple(extras))
        lines += [line for name in extras for line in files.extras[name]]
        lines += [*files.setup.in_script("install_requires"), *files.setup.in_settings("install_requires")]
        return list(flatten((*lines, *install.install), files.root))

    def _companions(self) -> list[str]:
        names = []
        for name in (each.name for each in KNOWN_COMPANIONS if each.follows_torch):
            is_pinned = any(not ASIDE.search(mention.file) for mention in self.survey.live(name))
            if is_pinned and name != project_name(self.files.root):
                names.append(name)
        return names


def _word(version: str) -> str:
    return version if version == LATEST else _yaml(version)


def _from_pypi(side: Side) -> Side:
    return replace(side, channel="nightly" if default_channel(side.torch) == "nightly" else "pypi")


def _locked_versions(files: StarterFiles) -> dict[str, str]:
    versions: dict[str, str] = {}
    for kind in FORMATS:
        versions = dict(kind.versions(kind.parse_or_empty(files.text(kind.name)))) | versions
    return versions


def _builtin_suites(files: StarterFiles) -> list[str]:
    if project_name(files.root) == "executorch":
        return list(_BUILTIN_USES)
    texts = [files.text(name) for name in files.python_files if not ASIDE.search(name)]
    texts = [text for text in texts if "export" in text or "aot" in text or "executorch" in text]
    return [name for name, use in _BUILTIN_USES.items() if any(map(use.search, texts))]


def _yaml(value: str | Sequence[str]) -> str:
    return json.dumps(value, ensure_ascii=False)


def _locked_line(files: StarterFiles, lock: str, groups: list[str], extras: list[str]) -> str:
    default = chosen_part(Locked(lock), files.root).groups
    keys = [f"file: {lock}"]
    if not set(groups) <= set(default):
        keys.append(f"groups: {_yaml(list(dict.fromkeys([*default, *groups])))}")
    if extras:
        keys.append(f"extras: {_yaml(extras)}")
    value = f"{{{', '.join(keys)}}}" if keys[1:] else lock
    return f"locked: {value} # only torch, and what it forces, will move"


def _suite_name(path: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]", "-", path).strip("-._")[-60:].lstrip("-._")


def _suite_lines(suites: dict[str, list[str]], scripts: list[str], builtin: list[str]) -> list[str]:
    if not suites and not scripts and not builtin:
        return ["suites: none # or {unit: {pytest: tests}}, or {train: {command: python train.py}}"]
    lines = ["suites:"]
    for name, tests in suites.items():
        if len(_yaml(tests)) < 70:
            lines.append(f"  {name}: {{pytest: {_yaml(tests)}, timeout: 600}} # seconds per test")
        else:
            lines += [f"  {name}:", "    timeout: 600 # seconds per test", "    pytest:"]
            lines += [f"      - {_yaml(path)}" for path in tests]
    return [
        *lines,
        *(f"  {_suite_name(file)}: {{command: {_yaml(['python', file])}}}" for file in scripts),
        *(f"  {name}: builtin # pinbump's own models, as the source uses this" for name in builtin),
    ]


def _left_out(files: StarterFiles, extras: list[str]) -> Iterator[str]:
    if others := [name for name in files.extras if name not in extras]:
        yield f"These extras are not installed: {_listed(others)}. Add any that the tests need."
    paths = re.findall(r"(?m)^\s*path\s*=\s*(\S.*?)\s*$", files.text(".gitmodules"))
    if empty := [path for path in paths if not any((files.root / path).glob("*"))]:
        yield (
            f"The checkout has {count(len(empty), 'empty submodule')}, which a build may need: "
            f"{_listed(empty)}. Fetch them: git submodule update --init --recursive"
        )
    for file in files.names:
        is_dockerfile = re.fullmatch(
            r"(docker/|\.devcontainer/)?(Dockerfile[\w.-]*|[\w.-]+\.Dockerfile)", file
        )
        if is_dockerfile and (steps := re.findall(r"(?mi)^\s*RUN\s", files.text(file))):
            yield (
                f"{file} was not carried over. If the tests need any of its {count(len(steps), 'RUN step')}, "
                "put those under `setup`, or run pinbump in that image."
            )


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
