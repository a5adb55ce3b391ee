"""What `init` reads of a project. Nothing of the project is run."""

import configparser
import contextlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from pinbump.formats import declared
from pinbump.formats.declared import ProjectPart
from pinbump.formats.setuptools import Setup
from pinbump.util.decoding import decode
from pinbump.util.pyproject import PYPROJECT, read_pyproject
from pinbump.util.walk import source_files

CONDA_FILES = ("environment.yml", "environment.yaml", "conda.yml", "conda.yaml")


@dataclass
class StarterFiles:
    root: Path

    @cached_property
    def pyproject(self) -> dict[str, Any]:
        return read_pyproject(self.root)

    @cached_property
    def names(self) -> list[str]:
        return source_files(self.root)

    def text(self, name: str) -> str:
        try:
            return decode((self.root / name).read_bytes())
        except OSError:
            return ""

    def ini(self, name: str) -> configparser.RawConfigParser:
        parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#",))
        with contextlib.suppress(configparser.Error):  # its own tool will explain
            parser.read_string(self.text(name))
        return parser

    @cached_property
    def conda(self) -> tuple[str, list[Any]]:
        """The name of conda's environment file, and its dependencies."""
        for name in CONDA_FILES:
            with contextlib.suppress(yaml.YAMLError):
                document = yaml.safe_load(self.text(name))
                if isinstance(document, dict) and isinstance(document.get("dependencies"), list):
                    return name, document["dependencies"]
        return "", []

    @cached_property
    def setup(self) -> Setup:
        return Setup(self.root)

    @cached_property
    def extras(self) -> dict[str, list[str]]:
        """Each extra, with as many of its requirements as can be read."""
        extras = {}
        for name in declared.extras_in(self.pyproject):
            extras[name] = self.requirements(main=True, extras=(name,))
            extras[name] = [line for line in extras[name] if line not in self.requirements(main=True)]
        return extras | self.setup.extras

    def requirements(
        self, *, main: bool, groups: tuple[str, ...] = (), extras: tuple[str, ...] = ()
    ) -> list[str]:
        """Those that pyproject.toml declares."""
        return declared.lines_or_none(ProjectPart(self.root / PYPROJECT, main, groups, extras))
