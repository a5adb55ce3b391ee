"""pixi.lock. pinbump does not run conda, so this gives versions and is not installed from."""

import re
from collections.abc import Iterator, Mapping

import yaml
from packaging.utils import canonicalize_name

from pinbump.formats.conda import pypi_name
from pinbump.formats.locks.base import LockFormat, Table, ToolCommands
from pinbump.util.pyproject import PYPROJECT, table_at

_CONDA_FILE = re.compile(r".*/([^/]+)-([^-/]+)-[^-/]+\.(?:conda|tar\.bz2)")


class PixiLock(LockFormat):
    name = "pixi.lock"
    is_installable = False
    needs_pyproject = False
    manifests = ("pixi.toml", PYPROJECT)

    def parse(self, text: str) -> Table:
        try:
            return dict(yaml.load(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
        except yaml.YAMLError as error:
            raise ValueError(str(error)) from None

    def versions(self, lock: Table) -> Iterator[tuple[str, str]]:
        for name, version in _packages(lock):
            yield pypi_name(name), version

    def update(
        self, versions: Mapping[str, str], lock: Table, pyproject: Table, *, is_pinned: bool
    ) -> ToolCommands:
        """`pixi update` takes the newest version that the manifest allows, so a range needs a detour."""
        names = sorted({name for name, _ in _packages(lock) if pypi_name(name) in versions})
        if is_pinned:
            return ToolCommands((("pixi", "update", "--no-install", *names),))
        is_pypis = "torch" in names  # conda's is named pytorch
        pins = [f"{name}=={versions[pypi_name(name)]}" for name in names]
        add = ("pixi", "add", "--no-install", *(("--pypi",) if is_pypis else ()), *pins)
        return ToolCommands((add, ("pixi", "lock", "--no-install")), undoes_manifest=True)


def _packages(lock: Table) -> Iterator[tuple[str, str]]:
    """Those of the default environment come first, and a later environment only adds names."""
    of_pypi = {each.get("pypi") or each.get("url"): each for each in lock.get("packages") or ()}
    environments = table_at(lock, "environments")
    taken: set[str] = set()
    for environment in sorted(environments, key=lambda name: name != "default"):
        packages = []
        for entries in table_at(environments, environment, "packages").values():
            for entry in entries:
                if found := _CONDA_FILE.fullmatch(entry.get("conda", "")):
                    packages.append((found[1], found[2]))
                elif "pypi" in entry and "version" in (table := of_pypi[entry["pypi"]]):
                    packages.append((canonicalize_name(table["name"]), str(table["version"])))
        yield from dict.fromkeys(each for each in packages if pypi_name(each[0]) not in taken)
        taken.update(pypi_name(name) for name, _ in packages)
