"""Links into PyTorch's repository."""

import re
from urllib.parse import quote

from pinbump.model.explanation import TorchBuild

_REPOSITORY = "https://github.com/pytorch/pytorch"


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
