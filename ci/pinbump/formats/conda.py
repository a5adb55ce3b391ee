"""The packages of a conda environment.yml or a pixi manifest, and their names on PyPI."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from pinbump.util.decoding import decode
from pinbump.util.pyproject import PYPROJECT, read_pyproject, read_toml, table_at

ENVIRONMENT_FILES = ("environment.yml", "environment.yaml", "conda.yml", "conda.yaml", "env.yml", "env.yaml")
# Where the two names differ.
_ON_PYPI = {
    **dict.fromkeys(("pytorch", "pytorch-cpu", "pytorch-gpu"), "torch"),
    **dict.fromkeys(("opencv", "py-opencv"), "opencv-python-headless"),
    **dict.fromkeys(("faiss", "faiss-gpu"), "faiss-cpu"),
    **dict.fromkeys(("pyg", "pytorch-geometric"), "torch-geometric"),
    **{f"pytorch-{name}": f"torch-{name}" for name in ("scatter", "sparse", "cluster", "spline-conv")},
    "matplotlib-base": "matplotlib",
    "msgpack-python": "msgpack",
    "pysoundfile": "soundfile",
    "pytables": "tables",
    "python-graphviz": "graphviz",
    "python-lmdb": "lmdb",
    "python-xxhash": "xxhash",
    "py-xgboost": "xgboost",
    "seaborn-base": "seaborn",
    "torchvision-cpu": "torchvision",
}
_SPEC = re.compile(
    r"(?:\S+::)?([\w.-]+)\s*(?:\[.*\])?\s*((?:[<>=!~]*\s*[\d*][\w.*+!]*\s*[,|]?\s*?)*)[= ]?\s*(\S*)"
)


def pypi_name(conda_name: str) -> str:
    name = canonicalize_name(conda_name)
    return _ON_PYPI.get(name, name)


@dataclass(frozen=True)
class CondaPackage:
    name: str
    versions: str = ""  # as pip writes them
    build: str = ""


@dataclass
class CondaEnvironment:
    file: str = ""
    packages: list[CondaPackage] = field(default_factory=list)
    pip_lines: list[str] = field(default_factory=list)

    @property
    def python(self) -> str:
        """The range of Pythons that it names."""
        return next((each.versions for each in self.packages if each.name == "python"), "")


def read_environment(folder: Path, features: tuple[str, ...]) -> CondaEnvironment:
    """Of a pixi manifest, the default environment with these features. Empty if there is no such file."""
    manifests = {"pixi.toml": read_toml(folder / "pixi.toml")}
    manifests[PYPROJECT] = table_at(read_pyproject(folder), "tool", "pixi")
    for name, manifest in manifests.items():
        if manifest:
            return _of_pixi(name, manifest, features)
    for name in ENVIRONMENT_FILES:
        try:
            document = yaml.safe_load(decode((folder / name).read_bytes()))
        except (OSError, yaml.YAMLError):
            continue
        if isinstance(document, dict) and isinstance(document.get("dependencies"), list):
            return _of_conda(name, document["dependencies"])
    return CondaEnvironment()


def _of_conda(file: str, dependencies: list[Any]) -> CondaEnvironment:
    environment = CondaEnvironment(file)
    for entry in dependencies:
        if isinstance(entry, dict):
            environment.pip_lines += [str(line).strip() for line in entry.get("pip") or ()]
        elif found := _SPEC.fullmatch(str(entry).strip()):
            environment.packages.append(CondaPackage(found[1], _as_pip_writes(found[2]), found[3]))
    return environment


def _of_pixi(file: str, manifest: dict[str, Any], features: tuple[str, ...]) -> CondaEnvironment:
    environment = CondaEnvironment(file)
    default = table_at(manifest, "environments").get("default", ())
    named = default.get("features", ()) if isinstance(default, dict) else default
    tables = [manifest, *(table_at(manifest, "feature", name) for name in dict.fromkeys([*named, *features]))]
    for table in tables:
        options = table_at(table, "pypi-options")
        environment.pip_lines += [f"--extra-index-url {url}" for url in options.get("extra-index-urls", ())]
        environment.pip_lines += [f"-i {options['index-url']}"] if "index-url" in options else []
        for name, value in table_at(table, "dependencies").items():
            versions = value.get("version", "") if isinstance(value, dict) else value
            environment.packages.append(CondaPackage(name, _as_pip_writes(str(versions))))
        for name, value in table_at(table, "pypi-dependencies").items():
            environment.pip_lines += _pixi_lines(
                name, value if isinstance(value, dict) else {"version": value}
            )
    return environment


def _pixi_lines(name: str, entry: dict[str, Any]) -> list[str]:
    extras = f"[{','.join(entry['extras'])}]" if entry.get("extras") else ""
    if "path" in entry:
        return [f"{'-e ' if entry.get('editable') else ''}./{entry['path']}{extras}".replace("./.", ".", 1)]
    if "git" in entry:
        reference = "".join(f"@{entry[key]}" for key in ("rev", "tag", "branch") if key in entry)
        return [f"{name}{extras} @ git+{entry['git']}{reference}"]
    if "url" in entry:
        return [f"{name}{extras} @ {entry['url']}"]
    index = [f"--extra-index-url {entry['index']}"] if "index" in entry else []
    return [*index, f"{name}{extras}{_as_pip_writes(str(entry.get('version', '')))}"]


def _as_pip_writes(versions: str) -> str:
    """conda's `=1.2` and `1.2` take every 1.2.x. What pip cannot say, such as `1|2`, takes any version."""
    versions = versions.replace(" ", "").rstrip(",")
    if found := re.fullmatch(r"=?(\d[\w.]*?)(\.?\*)?", versions):
        versions = f"=={found[1]}.*"
    try:
        return versions if SpecifierSet(versions) else ""
    except InvalidSpecifier:
        return ""
