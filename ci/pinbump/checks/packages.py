"""The packages that are installed in a cell, with their files."""

import csv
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

    @property
    def modules(self) -> list[str]:
        """Its top-level packages."""
        tops = (file.partition("/") for file in self.files)
        return [folder for folder, _, rest in tops if rest == "__init__.py"]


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
