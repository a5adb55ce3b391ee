"""What `init` reads of a project. Nothing of the project is run."""

import configparser
import contextlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pinbump.formats import declared
from pinbump.formats.conda import CondaEnvironment, pypi_name, read_environment
from pinbump.formats.declared import ProjectPart, requirement_name
from pinbump.formats.setuptools import Setup
from pinbump.matrix.install_steps import flatten
from pinbump.pins.files import project_files
from pinbump.util.decoding import decode
from pinbump.util.pyproject import PYPROJECT, read_pyproject

TEST_NAMES = ("test", "tests", "testing", "dev")
ASIDE = re.compile(r"(^|/|requirements[-_.])(docs?|examples?|tutorials?|demos?|benchmarks?)(/|\.txt$)")
_IMPORT = re.compile(r"(?m)^([ \t]*)(?:from +([\w.]+) +import +(\([^)]*|.*)|import +([\w., ]+))")
# Parts of torch that need a package which torch does not require.
_NEEDED_BY_TORCH = {
    "\nfrom torch.utils.tensorboard": ("tensorboard",),
    ".numpy()": ("numpy",),
    "torch.testing._internal": ("expecttest", "numpy"),
    "opcheck(": ("expecttest", "numpy"),
    "torch.onnx.export(": ("onnx", "onnxscript"),
}
_REQUIREMENT_FILES = (
    *("requirements.txt", "requirements/requirements.txt", "requirements/base.txt"),
    *(f"requirements{joint}{kind}.txt" for kind in TEST_NAMES for joint in "-_./"),
    *(f"{kind}{joint}requirements.txt" for kind in TEST_NAMES for joint in "-_./"),
)


@dataclass
class StarterFiles:
    root: Path

    @cached_property
    def pyproject(self) -> dict[str, Any]:
        return read_pyproject(self.root)

    @cached_property
    def names(self) -> list[str]:
        return project_files(self.root, ())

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
    def conda(self) -> CondaEnvironment:
        return read_environment(self.root, TEST_NAMES)

    @cached_property
    def python_files(self) -> list[str]:
        return [name for name in self.names if name.endswith(".py")]

    @cached_property
    def requirement_files(self) -> list[str]:
        return [name for name in _REQUIREMENT_FILES if (self.root / name).is_file()]

    @cached_property
    def declared_names(self) -> set[str]:
        lines = [*declared.all_lines(self.root), *self.conda.pip_lines]
        lines += [*self.setup.in_script("install_requires"), *self.setup.in_settings("install_requires")]
        lines += flatten(tuple(f"-r {name}" for name in self.requirement_files), self.root)
        return {*map(requirement_name, lines), *(pypi_name(each.name) for each in self.conda.packages)}

    @cached_property
    def members(self) -> list[str]:
        """The folders of a uv workspace's members."""
        folders = declared.members_of(self.root).values()
        return sorted(folder.relative_to(self.root).as_posix() for folder in folders if folder != self.root)

    @cached_property
    def _modules(self) -> dict[str, str]:
        """Each file under every dotted name that it may be imported by."""
        modules: dict[str, str] = {}
        for name in sorted(self.python_files, key=lambda name: name.count("/")):
            parts = name.removesuffix(".py").removesuffix("/__init__").split("/")
            for start in range(len(parts)):
                if not (self.root.joinpath(*parts[:start]) / "__init__.py").is_file() or not start:
                    modules.setdefault(".".join(parts[start:]), name)
        return modules

    @cached_property
    def own_modules(self) -> set[str]:
        return {name.partition(".")[0].lower() for name in self._modules}

    def imported(self, names: Iterable[str], *, also_inner: bool = False) -> set[str]:
        """The top-level modules that importing these files needs, through the project's own, in lower case.

        An import that is indented, as under `try` or in a function, counts only if `also_inner`.
        """
        pending, seen, modules = list(names), set(), set()
        while pending:
            if (name := pending.pop()) in seen:
                continue
            seen.add(name)
            for is_inner, dotted in self._imports_of(name):
                if also_inner or not is_inner:
                    parts = dotted.split(".")
                    prefixes = (".".join(parts[: end + 1]) for end in range(len(parts)))
                    pending += [self._modules[each] for each in prefixes if each in self._modules]
                    modules.add(parts[0].lower())
        return modules

    def absolute_imports(self, name: str) -> list[str]:
        found = _IMPORT.findall(self.text(name))
        names = [source or plain for indent, source, _, plain in found if not indent]
        return [
            each.split()[0]
            for listed in names
            for each in listed.split(",")
            if each.strip()[:1].isidentifier()
        ]

    @cached_property
    def _imports(self) -> dict[str, list[tuple[bool, str]]]:
        return {}

    def _code(self, name: str) -> str:
        if not name.endswith(".ipynb"):
            return self.text(name)
        try:
            cells = json.loads(self.text(name))["cells"]
            return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
        except (ValueError, LookupError, TypeError):  # running it explains that
            return ""

    def _imports_of(self, name: str) -> list[tuple[bool, str]]:
        if name not in self._imports:
            found, text = [], self._code(name)
            for indent, source, taken, plain in _IMPORT.findall(text):
                if source.startswith("."):
                    levels = len(source) - len(source.lstrip("."))
                    source = ".".join(filter(None, [*name.split("/")[:-levels], source.lstrip(".")]))
                dotted = [f"{source}.{word}".lstrip(".") for word in re.findall(r"\w+", taken)] or [source]
                dotted += [each.split()[0] for each in plain.split(",") if each.strip()]
                found += [(bool(indent), each) for each in dotted if each]
            found += [
                (False, each) for use, needs in _NEEDED_BY_TORCH.items() if use in text for each in needs
            ]
            self._imports[name] = found
        return self._imports[name]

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
