"""Packages that a project needs and does not declare to pip: conda's, and those that it only imports.

A name is looked up on PyPI only where something shows that it is the same package there.
"""

import contextlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from pinbump.formats.conda import CondaPackage, pypi_name
from pinbump.formats.declared import as_requirement, requirement_name
from pinbump.init.files import StarterFiles
from pinbump.matrix.install_steps import INDEX_OPTIONS
from pinbump.model.companions import KNOWN_COMPANIONS, comes_with_torch
from pinbump.wheels.index_reader import IndexReader, in_parallel

# Packages whose module has another name.
_MODULES = {
    "pillow": "pil",
    "pyyaml": "yaml",
    "scikit-learn": "sklearn",
    "scikit-image": "skimage",
    "opencv-python-headless": "cv2",
    "hydra-core": "hydra",
    "faiss-cpu": "faiss",
    "biopython": "bio",
    "beautifulsoup4": "bs4",
}
# An import of one of these can only mean PyPI's package.
_SAME_NAME = """
    accelerate cython datasets diffusers einops expecttest h5py huggingface-hub hypothesis imageio ipykernel
    ipython jupyter jupyterlab lightning matplotlib networkx numba numpy omegaconf onnx onnxscript pandas
    parameterized psutil pytorch-lightning regex requests safetensors scipy seaborn six sympy tensorboard
    tiktoken timm torchmetrics tqdm transformers wandb
"""
WELL_KNOWN = (*_MODULES, *(each.name for each in KNOWN_COMPANIONS), *_SAME_NAME.split())
# What an option or a setting of pytest shows to be needed.
_PLUGINS = {
    "pytest-cov": r"--cov\b",
    "pytest-timeout": r"--timeout\b|'timeout'",
    "pytest-benchmark": r"--benchmark-",
    "pytest-asyncio": r"asyncio_mode",
    "pytest-rerunfailures": r"--reruns\b",
}
# The cell has these in its own way.
_OF_THE_CELL = re.compile(r"python|pip|torch|pytorch-(cuda|mutex)|cpuonly|cudatoolkit|cuda-version|libtorch")


def module_of(package: str) -> str:
    if package.startswith("opencv-"):
        return "cv2"
    return _MODULES.get(package, package.removeprefix("python-").replace("-", "_"))


def on_pypi(reader: IndexReader | None, names: Iterable[str]) -> list[str]:
    """With no reader, all are taken to be there."""
    names = list(names)
    if not reader:
        return names
    pages = in_parallel(lambda name: reader.page("pypi", "", name), names)
    return [name for name, page in zip(names, pages, strict=True) if page.links or page.sdists]


def undeclared(
    files: StarterFiles, installed: Iterable[str], imported: set[str], pytest_settings: str
) -> list[str]:
    """The well-known packages and plugins that are needed beside the `installed` requirements."""
    present = {module_of(requirement_name(line)) for line in installed} | files.own_modules
    names = [name for name in WELL_KNOWN if module_of(name) in imported]
    names += [name for name, sign in _PLUGINS.items() if re.search(sign, pytest_settings)]
    return sorted(name for name in names if module_of(name) not in present)


@dataclass
class Counterparts:
    lines: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


def conda_counterparts(
    files: StarterFiles, reader: IndexReader | None, locked: Mapping[str, str]
) -> Counterparts:
    """`locked` has the versions of pixi.lock."""
    environment, found = files.conda, Counterparts()
    packages = [each for each in environment.packages if not _is_of_the_cell(pypi_name(each.name))]
    # `conda env export` lists all that was installed, with versions that only conda's builds agree on.
    is_export = sum(bool(each.build) for each in packages) > max(len(packages) / 2, 10)
    lines = in_parallel(lambda each: _counterpart(each, files, reader, locked, is_export=is_export), packages)
    for package, line in zip(packages, lines, strict=True):
        if line:
            found.lines.append(line)
        else:
            found.left_out.append(package.name)
    for line in environment.pip_lines:
        if as_requirement(line) or line.startswith(("git+", "-r ", "-e ", ".")):
            found.lines += [] if _is_of_the_cell(requirement_name(line)) else [line]
        elif not line.startswith((*INDEX_OPTIONS, "--index-url", "--find-links")):  # the sources have those
            found.left_out.append(line)
    return found


def _is_of_the_cell(name: str) -> bool:
    return bool(_OF_THE_CELL.fullmatch(name)) or comes_with_torch(name)


def _counterpart(
    package: CondaPackage,
    files: StarterFiles,
    reader: IndexReader | None,
    locked: Mapping[str, str],
    *,
    is_export: bool,
) -> str:
    """A requirement, or nothing. PyPI's `ffmpeg` and `blas`, say, have nothing to do with conda's."""
    name = pypi_name(package.name)
    is_python = module_of(name) in files.imported(files.python_files, also_inner=True)
    is_python |= name in WELL_KNOWN or name.startswith("pytest")
    is_python |= not is_export and (name != requirement_name(package.name) or package.build.startswith("py"))
    versions = f"=={locked[name]}" if name in locked else package.versions
    if not reader or (not is_python and (is_export or not versions.startswith("=="))):
        return f"{name}{package.versions}" if is_python else ""
    page = reader.page("pypi", "", name)
    listed = {link.version for link in (*page.links, *page.sdists)}
    fitting = list(SpecifierSet(versions).filter(listed))
    if fitting and (is_python or _names_one_release(versions)):
        return f"{name}{versions}"
    return name if is_python and listed else ""


def _names_one_release(versions: str) -> bool:
    """Two packages that share a name seldom share a version of three numbers too."""
    with contextlib.suppress(InvalidVersion):
        return len(Version(versions.removeprefix("==").removesuffix(".*")).release) >= 3
    return False
