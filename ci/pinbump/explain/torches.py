"""One cell's torch, as source files and as links into PyTorch's repository."""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from pinbump.explain.source import TorchFile, TorchFunction
from pinbump.model.explanation import TorchBuild

_DEF = re.compile(rb"def (\w+)\(")
_NO_PYTHON = ("include", "lib", "__pycache__")
_REPOSITORY = "https://github.com/pytorch/pytorch"


class TorchSource:
    """Reads each file once, and only when it is asked for."""

    def __init__(self, site: Path) -> None:
        self._site = site
        self._files: dict[str, TorchFile | None] = {}

    @property
    def is_present(self) -> bool:
        return (self._site / "torch").is_dir()

    def file(self, path: str) -> TorchFile | None:
        """`path` is from site-packages, and comes from a traceback that any test may have printed."""
        if path not in self._files:
            self._files[path] = None
            if ".." not in path.split("/") and os.path.isfile(self._site / path):
                self._files[path] = TorchFile((self._site / path).read_text("utf-8-sig", "replace"))
        return self._files[path]

    def functions_named(self, name: str) -> Iterator[tuple[str, TorchFunction]]:
        """In any file. The first call reads all of torch, which takes about a quarter of a second."""
        for path in self._definers.get(name.encode(), ()):
            if file := self.file(path):
                yield from ((path, function) for function in file.functions if function.name == name)

    @cached_property
    def _definers(self) -> dict[bytes, list[str]]:
        definers: dict[bytes, list[str]] = {}
        for folder, folders, names in os.walk(self._site / "torch"):
            folders[:] = sorted(name for name in folders if name not in _NO_PYTHON)
            prefix = Path(folder).relative_to(self._site).as_posix()
            for name in sorted(name for name in names if name.endswith(".py")):
                path = f"{prefix}/{name}"
                for defined in set(_DEF.findall(Path(folder, name).read_bytes())):
                    definers.setdefault(defined, []).append(path)
        return definers


def line_link(build: TorchBuild, file: str, line: int) -> str:
    ref = _git_ref(build)
    return f"{_REPOSITORY}/blob/{ref}/{quote(file)}#L{line}" if ref else ""


def compare_link(old: TorchBuild, new: TorchBuild) -> str:
    refs = [_git_ref(old), _git_ref(new)]
    return f"{_REPOSITORY}/compare/{'...'.join(refs)}" if all(refs) else ""


def _git_ref(build: TorchBuild) -> str:
    """A wheel in which the project did not build was never asked for its commit. A release has a tag."""
    if re.fullmatch(r"[0-9a-f]{7,40}", build.commit):
        return build.commit
    return f"v{build.version.partition('+')[0]}" if build.channel in ("release", "pypi") else ""
