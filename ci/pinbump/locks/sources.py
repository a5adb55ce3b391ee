"""Where each package comes from, and the other settings that uv is given. The project has no say in torch's.

uv cannot be told to pass over one index of a configuration file. So pinbump writes it a file that holds
all of the project's and the user's settings, less PyTorch's index and what would move a cell's files.
The indexes of Poetry, PDM and pip join uv's there. Each is asked before PyPI, and for a package that it
has, no other is.
"""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import platformdirs
from packaging.utils import canonicalize_name

from pinbump.formats import declared, poetry
from pinbump.formats.conda import read_environment
from pinbump.formats.declared import requirement_name
from pinbump.formats.locks.base import LockedPackage, ProjectLock
from pinbump.matrix.install_steps import INDEX_OPTIONS, folders_in, index_lines, parse_step, urls_in
from pinbump.matrix.locked import home_of
from pinbump.model.companions import comes_with_torch, is_of_torchs_build
from pinbump.model.settings import Indexes, InstallStep, Matrix
from pinbump.model.specs import CellSpec
from pinbump.project.checkout import build_requirements
from pinbump.util import secrets
from pinbump.util.errors import InputError
from pinbump.util.pyproject import read_pyproject, read_toml, table_at
from pinbump.util.text import without_credentials
from pinbump.wheels.access import Access, public_pypi
from pinbump.wheels.family import Wheel
from pinbump.wheels.installer_settings import (
    as_address,
    pip_settings,
    projects_uv_settings,
    users_uv_settings,
)

Table = dict[str, Any]

_NOT_PASSED_ON = re.compile(
    # These become the list of indexes.
    r"index|index-url|extra-index-url|find-links|no-index|torch-backend"
    # uv reads these from the project itself, and refuses them in a uv.toml.
    r"|workspace|sources|dev-dependencies|default-groups|dependency-groups|managed|package|build-backend"
    r"|conflicts|(required-)?environments"
    # The cell decides these: which uv and Python, where files go, what is installed and how it is listed.
    r"|required-version|python.*|system|break-system-packages|target|prefix|(no-)?cache(-dir)?|link-mode"
    r"|compile-bytecode|upgrade.*|reinstall.*|(no-)?extra|all-extras|group|no-deps|output-file|universal"
    r"|no-emit-package|(require|verify|generate)-hashes|strict|pip"
)


@dataclass
class Sources:
    access: Access
    settings: Table = field(default_factory=dict)  # uv's, but for the indexes
    indexes: list[Table] = field(default_factory=list)  # as uv's [[index]], in the order in which it asks
    assigned: dict[str, str] = field(default_factory=dict)  # the packages that have one index, and its URL
    settled: set[str] = field(default_factory=set)  # packages to which [tool.uv.sources] no longer applies
    local: set[str] = field(default_factory=set)  # those that it finds in a folder
    indexed_by_uv: dict[str, Table] = field(default_factory=dict)  # those that it gives an index, as written
    chosen_by_uv: set[str] = field(default_factory=set)  # those whose source only uv can work out
    with_source: set[str] = field(default_factory=set)  # all that it names
    members: dict[str, Path] = field(default_factory=dict)  # those that it finds in a workspace
    for_builds: set[str] = field(default_factory=set)  # the build requirements of the local projects
    _asked_in_turn: set[str] = field(default_factory=set)  # uv's own indexes, by URL
    _replaces_pypi: bool = False
    _names_pypi: bool = False

    @classmethod
    def of_cell(cls, access: Access, spec: CellSpec) -> "Sources":
        home = home_of(spec.locked, spec.project) if spec.locked.file else spec.project
        return cls.read(access, home, _lines_of(spec.install), spec.project, {**os.environ, **spec.env})

    @classmethod
    def read(
        cls, access: Access, home: Path, lines: Sequence[str], start: Path, env: Mapping[str, str]
    ) -> "Sources":
        """Those of the project in `home`, and of whatever these requirement lines name, from `start`."""
        sources = cls(access)
        try:
            _SourceReader(sources, env).read(home.resolve(), tuple(lines), start)
        except (AttributeError, TypeError, ValueError, LookupError):  # their own words could show a password
            raise InputError(
                f"an index setting of uv, Poetry, PDM or pip is malformed. Check those of {home}."
            ) from None
        return sources

    def copy(self) -> "Sources":
        return replace(self, assigned=dict(self.assigned), settled=set(self.settled))

    def names_under(self, key: str) -> list[str]:
        """The packages in a setting that is a list of them."""
        return list(map(_name_of, self.settings.get(key, ())))

    @property
    def asks_pypi(self) -> bool:
        return self._names_pypi or not self._replaces_pypi

    @property
    def searched(self) -> list[Table]:
        """The indexes other than PyPI that are asked for any package."""
        return [index for index in self.indexes if not index.get("explicit")]

    @property
    def pooled(self) -> list[Table]:
        """Those that the project's own tool does not ask before PyPI, but together with it."""
        if self.settings.get("index-strategy", "first-index") != "first-index":
            return self.searched
        return [index for index in self.searched if index["url"] not in self._asked_in_turn]

    def is_pypi(self, index: str) -> bool:
        return _plain(index) in ("", _plain(self.access.pypi), public_pypi())

    def is_torchs(self, text: str) -> bool:
        mirror = without_credentials(self.access.pytorch).partition("://")[2]
        return mirror in text or bool(re.search(r"://download[\w-]*\.pytorch\.org/", text))

    def add_index(self, index: Table, *, is_uvs: bool = False) -> None:
        """Given one of uv's [[index]]. With `default`, it takes PyPI's place."""
        index = dict(index)
        is_default = index.pop("default", False)
        if self.is_pypi(index["url"]):
            self._names_pypi |= not index.get("explicit")
        elif not self.is_torchs(index["url"]):
            self._replaces_pypi |= is_default
            self._asked_in_turn.update([index["url"]] if is_uvs or is_default else [])
            index.pop("name", None)  # its login is in its address by now, and two tools may share a name
            if index not in self.indexes:
                self.indexes.append(index)

    def assign(self, name: str, index: str) -> None:
        if name in self.indexed_by_uv:
            return  # uv refuses a second index for it, even if only the spelling differs
        if self.is_pypi(index):
            self.assigned[name] = self.access.pypi
        elif index.startswith(Indexes.pytorch):
            self.assigned[name] = self.access.pytorch + index.removeprefix(Indexes.pytorch)
        else:
            self.assigned[name] = self.access.with_credentials(index)

    def to_ignore(self, held: Iterable[str]) -> list[str]:
        """The packages whose [tool.uv.sources] uv must pass over."""
        return sorted({*held, *(self.settled - self.local)} & self.with_source)

    def put_first(self, index: str, family: Collection[str]) -> None:
        """Have these packages of torch's come from this index, whatever the project says of them."""
        self.indexes.insert(0, {"url": index})
        self._asked_in_turn.add(index)
        self.settled.update(family)
        self.assigned = {name: url for name, url in self.assigned.items() if name not in family}
        dates = table_at(self.settings, "exclude-newer-package")
        self.settings["exclude-newer-package"] = dates | dict.fromkeys(family, False)

    def search_indexes_of(self, requirements: Iterable[str | Table]) -> None:
        """uv gives no index of its own to an override or a build requirement, so theirs is asked first."""
        for name in map(_name_of, requirements):
            if not self.is_pypi(self.assigned.get(name, "")):
                index = self.index_at(self.assigned[name]) | {"explicit": False}
                self._asked_in_turn.add(str(index["url"]))
                self.indexes = [index, *(other for other in self.indexes if other != index)]

    def index_at(self, url: str) -> Table:
        """With its format and its way of logging in, if the project gives those."""
        return next((index for index in self.indexes if _plain(index["url"]) == _plain(url)), {"url": url})

    def for_uv(
        self,
        held: Collection[str],
        overruled: Collection[str] = (),
        versions: Mapping[str, str] | None = None,
    ) -> Table:
        """As a uv.toml. It says nothing of the versions of what is `held` or `overruled`."""
        settings = self.settings | {"index-strategy": "first-index"}  # any other lets a namesake in
        for key in ("constraint-dependencies", "override-dependencies", "build-constraint-dependencies"):
            dropped = held if key.startswith("build") else (*held, *overruled)
            settings[key] = [each for each in settings.get(key, ()) if _name_of(each) not in dropped]
        settings["extra-build-dependencies"] = {
            package: [_build_requirement(each, held, versions or {}) for each in requirements]
            for package, requirements in table_at(settings, "extra-build-dependencies").items()
        }
        of_torch = [*held, *filter(comes_with_torch, versions or ())]
        dates = table_at(settings, "exclude-newer-package") | dict.fromkeys(of_torch, False)
        settings["exclude-newer-package"] = dates
        indexes = [index | {"name": f"source-{number}"} for number, index in enumerate(self.indexes)]
        if self.asks_pypi:
            indexes.append({"url": self.access.pypi})
        indexes.sort(key=lambda index: not index.get("explicit"))  # the last one is asked last
        if indexes[-1].keys() <= {
            "url",
            "name",
        }:  # in this form, the --index-url of a `setup` step replaces it
            return settings | {"index": indexes[:-1], "index-url": indexes[-1]["url"]}
        return settings | {"index": [*indexes[:-1], indexes[-1] | {"default": True}]}

    def without_torchs(self, package: LockedPackage, lock: ProjectLock) -> LockedPackage:
        """What comes with torch is taken from wherever the cell's torch is, at any hash."""
        torch = lock.packages.get("torch")
        if self.is_pypi(package.index) and not package.line:
            return replace(package, index="")
        is_beside_torch = self.is_torchs(package.index + package.line) or bool(
            torch and package.index and package.index == torch.index
        )
        if package.name == "torch" or (is_beside_torch and is_of_torchs_build(package.name)):
            return LockedPackage(package.name, package.version)
        return package

    def contradicts(self, lock: ProjectLock, torch: Wheel) -> bool:
        """Whether the lock has this very file of torch, from the same index, with another hash."""
        locked = lock.packages.get("torch")
        if not locked or not torch.sha256 or torch.sha256 in locked.files:
            return False
        # A release candidate is uploaded again under its name, so the test channel proves nothing.
        channels = {"pypi": self.is_pypi(locked.index), "release": self.is_torchs(locked.index)}
        is_same_index = channels.get(torch.channel, False) and "/test/" not in locked.index
        return is_same_index and unquote(torch.url).rpartition("/")[2] in locked.files.values()

    def add_locked(self, package: LockedPackage, *, names_index: bool) -> None:
        if package.line:
            self.settled.add(package.name)
            self.assigned.pop(package.name, None)
        elif package.index or (names_index and self.searched and package.name not in self.assigned):
            self.assign(package.name, package.index)


@dataclass
class _SourceReader:
    """Fills in `sources` from each tool's settings."""

    sources: Sources
    env: Mapping[str, str]

    def read(self, home: Path, lines: tuple[str, ...], start: Path) -> None:
        own = list(projects_uv_settings(home, self.env))
        users = list(users_uv_settings(self.env))
        self._uv_variables()
        for table in (*own, *users):
            self._merge(table_at(table, "pip"))
            self._merge(table)
        folders = list(dict.fromkeys([home, *folders_in(lines, start)]))
        for folder in folders:
            self._uv_project(folder)
            self._poetry(folder)
            self._pdm(folder)
        self._pip_options(index_lines(lines, start), start)
        self._pip_options(index_lines(tuple(read_environment(home, ()).pip_lines), home), home)
        for table in users:
            self._uv_indexes(table, is_users=True)
        tools = table_at(read_pyproject(home), "tool")
        if not any(own) and not tools.keys() & {"poetry", "pdm"} and not (home / "uv.lock").exists():
            self._pip_configuration()
        extra = table_at(self.sources.settings, "extra-build-dependencies").values()
        for requirements in (*map(build_requirements, folders), *extra):
            self.sources.search_indexes_of(requirements)
            self.sources.for_builds.update(filter(None, map(_name_of, requirements)))

    def _merge(self, table: Table) -> None:
        """As uv does: lists are joined, and otherwise the setting that was read first wins."""
        settings = self.sources.settings
        for key, value in table.items():
            if _NOT_PASSED_ON.fullmatch(key):
                continue
            if isinstance(value, list):
                settings[key] = [*settings.get(key, ()), *value]
            elif isinstance(value, dict):
                settings[key] = value | settings.get(key, {})
            else:
                settings.setdefault(key, value)

    def _address(self, url: str, folder: Path, username: str = "", password: str = "") -> str:
        def expanded(text: str) -> str:
            return re.sub(r"\$\{(\w+)\}", lambda found: self.env.get(found[1], found[0]), text)

        secrets.note_template(url)
        url = as_address(expanded(url), folder)
        if (username or password) and url == without_credentials(url):
            login = ":".join(quote(expanded(part), safe="") for part in (username, password))
            return url.replace("://", f"://{login}@", 1)
        return url

    def _login(self, prefix: str, name: str) -> tuple[str, str]:
        prefix = f"{prefix}_{re.sub(r'[^A-Za-z0-9]', '_', name).upper()}"
        return self.env.get(f"{prefix}_USERNAME", ""), self.env.get(f"{prefix}_PASSWORD", "")

    def _uv_variables(self) -> None:
        for key in ("index-strategy", "exclude-newer", "resolution", "prerelease", "no-build-isolation"):
            if value := self.env.get(f"UV_{key.upper().replace('-', '_')}"):
                self._merge(
                    {key: value.lower() in ("1", "true", "yes", "on") if key.startswith("no-") else value}
                )
        for variable in ("UV_INDEX", "UV_EXTRA_INDEX_URL"):
            for word in self.env.get(variable, "").split():
                name, url = found.groups() if (found := re.fullmatch(r"([\w.-]+)=(.+)", word)) else ("", word)
                self.sources.add_index(
                    {"url": self._address(url, Path(), *self._login("UV_INDEX", name))}, is_uvs=True
                )
        for url in filter(None, self.env.get("UV_FIND_LINKS", "").split(",")):
            self.sources.add_index({"url": self._address(url, Path()), "format": "flat"})

    def _uv_indexes(self, table: Table, *, is_users: bool = False) -> None:
        """The user's own default index is their mirror of PyPI, which `access` has."""
        for part in (table, table_at(table, "pip")):
            indexes = [*part.get("index", ()), *({"url": url} for url in part.get("extra-index-url", ()))]
            if "index-url" in part:
                indexes.append({"url": part["index-url"], "default": True})
            indexes.sort(key=lambda index: bool(index.get("default")))
            if part.get("no-index") and not is_users:
                indexes = []
            for url in part.get("find-links", ()):
                self.sources.add_index({"url": url, "format": "flat", "default": bool(part.get("no-index"))})
            for index in indexes:
                url = self._address(index["url"], Path(), *self._login("UV_INDEX", index.get("name", "")))
                if not (is_users and index.get("default")):
                    self.sources.add_index(index | {"url": url}, is_uvs=True)

    def _uv_project(self, folder: Path) -> None:
        own = table_at(read_pyproject(folder, ignore_errors=True), "tool", "uv")
        tables = list(projects_uv_settings(folder, self.env))
        if declared.workspace_root(folder) != folder:  # a member's own come first
            tables.insert(0, {key: own[key] for key in ("index", "sources") if key in own})
        for table in tables:
            self._uv_indexes(table)
        named = {index.get("name"): index for table in reversed(tables) for index in table.get("index", ())}
        members = declared.members_of(declared.workspace_root(folder))
        for table in reversed(tables):
            for typed, source in table_at(table, "sources").items():
                name, choices = canonicalize_name(typed), source if isinstance(source, list) else [source]
                keys = {key for choice in choices for key in choice}
                self.sources.with_source.add(name)
                if "workspace" in keys and name in members:
                    self.sources.members[name] = members[name]
                if keys & {"workspace", "path"}:
                    self.sources.local.add(name)
                elif "index" in keys and is_of_torchs_build(name):
                    self.sources.settled.add(name)
                elif keys == {"index"} and choices[0]["index"] in named:
                    index = self.sources.indexed_by_uv[name] = named[choices[0]["index"]]
                    self.sources.assigned[name] = index["url"]
                else:
                    self.sources.chosen_by_uv.add(name)

    def _poetry(self, folder: Path) -> None:
        document = read_pyproject(folder, ignore_errors=True)
        named = {}
        for source in poetry.sources_of(document):
            name = str(source.get("name", "")).lower()
            named[name] = self._address(
                source.get("url", ""), folder, *self._login("POETRY_HTTP_BASIC", name)
            )
            priority = source.get("priority", "secondary" if source.get("secondary") else "primary")
            # Before Poetry 2, PyPI was asked beside a source that gave no priority. A lock shows what for.
            is_stated = "priority" in source or source.get("default") or not (folder / "poetry.lock").exists()
            is_primary = priority in ("primary", "default") and is_stated
            self.sources.add_index(
                {"url": named[name], "explicit": priority == "explicit", "default": bool(is_primary)}
            )
        for package, source_name in poetry.sources_by_package(document).items():
            if source_name.lower() in named and not is_of_torchs_build(package):
                self.sources.assign(package, named[source_name.lower()])

    def _pdm(self, folder: Path) -> None:
        document = read_pyproject(folder, ignore_errors=True)
        if "pdm" not in table_at(document, "tool") and not (folder / "pdm.lock").exists():
            return
        listed = {each["name"]: each for each in table_at(document, "tool", "pdm").get("source", ())}
        user = self.env.get("PDM_CONFIG_FILE") or platformdirs.user_config_path("pdm") / "config.toml"
        for file in (folder / "pdm.toml", Path(user)):
            configured = table_at(read_toml(file), "pypi")
            for name, source in {"pypi": configured, **configured}.items():
                if isinstance(source, dict):
                    listed[name] = source | listed.get(name, {})
        names = set(map(requirement_name, declared.all_lines(folder)))
        for name, source in listed.items():
            url = source.get("url", "")
            url = self._address(url, folder, source.get("username", ""), source.get("password", ""))
            if not url:
                continue
            flat = {"format": "flat"} if source.get("type") == "find_links" else {}
            self.sources.add_index({"url": url, "default": name == "pypi", **flat})
            for pattern in source.get("include_packages", ()):
                for package in {pattern, *names}:
                    if fnmatch(package, pattern) and "*" not in package and not is_of_torchs_build(package):
                        self.sources.assign(canonicalize_name(package), url)

    def _pip_options(self, lines: Iterable[str], folder: Path) -> None:
        options = [line.partition(" ")[::2] for line in lines]
        is_alone = ("--no-index", "") in options
        for option, value in sorted(options, key=lambda each: INDEX_OPTIONS.index(each[0])):
            if option == "-f":
                url = self._address(value, folder)
                self.sources.add_index({"url": url, "format": "flat", "default": is_alone})
            elif not is_alone:
                self.sources.add_index({"url": self._address(value, folder), "default": option == "-i"})

    def _pip_configuration(self) -> None:
        """The user's, for a project that no other tool installs."""
        pip = pip_settings(self.env)
        lines = [f"-f {place}" for place in pip.get("find-links", "").split()]
        lines += [f"--extra-index-url {url}" for url in pip.get("extra-index-url", "").split()]
        self._pip_options(lines, Path())


def logins_of(matrix: Matrix, access: Access) -> tuple[str, ...]:
    """The addresses with credentials that a cell may install from, beyond those of `indexes`."""
    steps = [*matrix.install, *(parse_step(text) for cell in matrix.cells for text in cell.pin.install)]
    home = home_of(matrix.locked, matrix.project) if matrix.locked.file else matrix.project
    urls = list(urls_in(steps, matrix.project))
    for env in {tuple(env.items()) for env in matrix.cell_env.values()}:
        sources = Sources.read(access, home, _lines_of(steps), matrix.project, {**os.environ, **dict(env)})
        urls += [index["url"] for index in sources.indexes]
    return tuple(dict.fromkeys(url for url in urls if url != without_credentials(url)))


def _lines_of(steps: Iterable[InstallStep]) -> list[str]:
    return [line for step in steps for line in step.requirements]


def _name_of(requirement: str | Table) -> str:
    """A setting gives a requirement as text, or as a table that says more."""
    if isinstance(requirement, dict):
        requirement = str(requirement.get("requirement", ""))
    return requirement_name(requirement)


def _build_requirement(requirement: str | Table, held: Collection[str], versions: Mapping[str, str]) -> str:
    """uv's `match-runtime` looks in the one command's packages. A cell is installed by several."""
    name = _name_of(requirement)
    if name in held:
        return name
    if isinstance(requirement, str):
        return requirement
    is_matched = requirement.get("match-runtime") and name in versions
    return f"{name}=={versions[name]}" if is_matched else str(requirement["requirement"])


def _plain(index: str) -> str:
    return without_credentials(index).rstrip("/")
