"""The packages that are installed in a cell, with their files."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from pinbump.environment.audit import metadata_folders


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    site: Path
    files: tuple[str, ...]  # from `site`

    def _metadata(self, name: str) -> str:
        paths = [self.site / file for file in self.files if file.endswith(f".dist-info/{name}")]
        return min(paths, key=lambda path: len(path.parts)).read_text("utf-8", "replace") if paths else ""

    @property
    def is_from_a_folder(self) -> bool:
        return '"dir_info"' in self._metadata("direct_url.json")

    @property
    def requires(self) -> set[str]:
        """The names of the packages that it needs without any extra."""
        lines = re.findall(r"(?m)^Requires-Dist: *([\w.-]+)(.*)", self._metadata("METADATA"))
        return {canonicalize_name(name) for name, rest in lines if "extra" not in rest}

    @property
    def importable(self) -> set[str]:
        """Its top-level modules and packages, with the namespaces that it adds to."""
        return {file.partition("/")[0].removesuffix(".py") for file in self.files if file.endswith(".py")}

    @property
    def modules(self) -> list[str]:
        """Its top-level packages."""
        inits = [file for file in self.files if file.endswith("/__init__.py")]
        return [file.partition("/")[0] for file in inits if file.count("/") == 1]

    @property
    def main_modules(self) -> list[str]:
        """Without strays such as `tests`, where one has the package's own name."""
        own = self.name.replace("-", "_")
        return [own] if own in self.modules else self.modules


def installed_packages(venv: Path) -> dict[str, Package]:
    packages: dict[str, Package] = {}
    for folder in metadata_folders(venv):
        name, _, version = folder.stem.rpartition("-")
        record = folder / "RECORD"
        # importlib.metadata makes a path of each line and asks whether it exists, which takes seconds.
        lines = record.read_text("utf-8", "replace").splitlines() if record.is_file() else []
        files = tuple(row[0] for row in csv.reader(lines) if row and not row[0].startswith(".."))
        packages[canonicalize_name(name)] = Package(canonicalize_name(name), version, folder.parent, files)
    return packages
