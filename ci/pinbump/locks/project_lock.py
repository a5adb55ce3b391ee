"""What a project's own lock holds for one cell, whichever tool wrote it."""

import re
from dataclasses import dataclass, field

from packaging.version import Version

# PyPI's torch brings these for its device, each torch its own set. Two sets would overwrite each other.
_DEVICE_PACKAGE = re.compile(
    r"(pytorch-)?triton(-rocm|-xpu)?|cuda-(toolkit|bindings|pathfinder)|rocm(-sdk-.+)?"
    r"|nvidia-(cublas|cuda-(cupti|nvrtc|runtime)|cudnn|cufft|cufile|curand|cusolver|cusparse|cusparselt"
    r"|nccl|nvjitlink|nvshmem|nvtx)(-cu\d+)?"
)


def comes_with_torch(name: str) -> bool:
    return bool(_DEVICE_PACKAGE.fullmatch(name))


@dataclass(frozen=True)
class LockedPackage:
    name: str
    version: Version | None = None
    index: str = ""  # empty for PyPI, and for a package that has a `line`
    line: str = ""  # the requirement that names its repository, file or folder
    is_repository: bool = False
    files: dict[str, str] = field(default_factory=dict)  # by sha256, each file's name if the lock has it


@dataclass(frozen=True)
class ProjectLock:
    """From uv.lock, poetry.lock, pylock.toml or a compiled requirements file."""

    file: str  # as the report names it
    packages: dict[str, LockedPackage]
    # To install whether or not the project declares them. Poetry's lock does not say which these are.
    roots: tuple[str, ...] = ()
    stale: tuple[str, ...] = ()  # how the lock itself shows that pyproject.toml has changed since
    names_indexes: bool = True  # so a package with no `index` is PyPI's


def roots_of(packages: dict[str, LockedPackage]) -> tuple[str, ...]:
    return tuple(name for name in packages if not comes_with_torch(name))
