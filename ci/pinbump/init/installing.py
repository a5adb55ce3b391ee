"""How a first matrix installs and builds the project."""

import re
from dataclasses import dataclass, field

from pinbump.formats import declared, poetry
from pinbump.formats.declared import as_requirement, requirement_name
from pinbump.formats.locks import locks_in
from pinbump.init.files import StarterFiles
from pinbump.matrix.install_steps import flatten
from pinbump.project.checkout import build_requirements
from pinbump.project.layout import NO_PACKAGE, discovers_packages
from pinbump.util.pyproject import PYPROJECT, table_at
from pinbump.util.walk import relative_path


@dataclass
class FirstInstall:
    lock: str = ""
    install: list[str] = field(default_factory=list)
    setup: list[list[str]] = field(default_factory=list)


def lock_of(files: StarterFiles) -> str:
    for folder in (files.root, declared.workspace_root(files.root)):
        for each in locks_in(folder):
            if each.is_used_by(files.pyproject):
                return relative_path(folder / each.name, files.root)
    return ""


def choose_install(files: StarterFiles, groups: list[str], extras: list[str]) -> FirstInstall:
    chosen = f"[{','.join(extras)}]" if extras else ""
    tools = [
        line for line in build_requirements(files.root) or ["setuptools"] if requirement_name(line) != "torch"
    ]
    declares_torch = "torch" in map(requirement_name, build_requirements(files.root))
    unisolated = []
    if _build_needs_torch(files) and not declares_torch:
        unisolated = [*tools, f"--no-build-isolation -e .{chosen}"]
    if lock := lock_of(files):
        return FirstInstall(lock, unisolated)
    steps = [*_listed_steps(files), *(f"--group {name}" for name in groups)]
    if not _is_package(files):
        has_dependencies = "project" in files.pyproject or poetry.settings_of(files.pyproject)
        return FirstInstall(install=[*steps, f"-r {PYPROJECT}{chosen}"] if has_dependencies else steps)
    listed = set(map(requirement_name, flatten(tuple(steps), files.root)))
    dependencies = _dependencies(files, extras, chosen)
    if _compiles(files) and (declares_torch or _build_needs_torch(files)) and dependencies is not None:
        tools = [line for line in tools if requirement_name(line) not in listed]
        return FirstInstall(
            install=list(dict.fromkeys([*steps, *tools, *dependencies])), setup=[_build(files)]
        )
    return FirstInstall(install=[*steps, *(unisolated or [f"-e .{chosen}"])])


def _listed_steps(files: StarterFiles) -> list[str]:
    steps = [f"-r {name}" for name in files.requirement_files]
    if (files.root / "constraints.txt").is_file():
        steps.append("-c constraints.txt")
    return steps


def member_steps(member: StarterFiles, folder: str, groups: list[str], extras: list[str]) -> list[str]:
    """Those that install a workspace's member for its tests."""
    chosen = f"[{','.join(extras)}]" if extras else ""
    is_package = declared.is_package(member.root, member.pyproject)
    steps = [f"-e ./{folder}{chosen}" if is_package else f"-r {folder}/{PYPROJECT}{chosen}"]
    return [*steps, *(f"--group {folder}/{PYPROJECT}:{name}" for name in groups)]


def _is_package(files: StarterFiles) -> bool:
    document = files.pyproject
    if poetry.settings_of(document) or "package" in table_at(document, "tool", "uv") or files.members:
        return declared.is_package(files.root, document)
    if table_at(document, "tool", "pdm").get("distribution") is False:
        return False
    if (files.root / "setup.py").is_file() or "build-system" in document:
        return True
    if "project" not in document:
        return False
    if not discovers_packages(files.root):
        return True
    # With nothing to go by, setuptools refuses to choose among several folders or modules.
    folders, modules = set(), set()
    for name in files.names:
        first, _, rest = name.partition("/")
        stem = first.removesuffix(".py")
        if stem.isidentifier() and not NO_PACKAGE.fullmatch(stem):
            if rest:
                folders.add(first)
            elif first.endswith(".py"):
                modules.add(first)
    return len(folders or modules) == 1


def _build_needs_torch(files: StarterFiles) -> bool:
    if files.setup.imports_torch:
        return True
    return _builds_with_cmake(files) and bool(
        re.search(r"(?i)find_package[_( ]+torch", files.text("CMakeLists.txt"))
    )


def _builds_with_cmake(files: StarterFiles) -> bool:
    words = " ".join([files.setup.script, *build_requirements(files.root)]).lower()
    return "cmake" in words or "scikit-build" in words


def _compiles(files: StarterFiles) -> bool:
    return "ext_modules" in files.setup.script or _builds_with_cmake(files)


def _build(files: StarterFiles) -> list[str]:
    """A build in place is incremental. It serves where the tests find the package from the root."""
    needs_install = (files.root / "src").is_dir() or "package_dir" in files.setup.script
    if needs_install or _builds_with_cmake(files):
        return ["pip", "install", "--no-build-isolation", "--no-deps", "-e", "."]
    return ["python", "setup.py", "build_ext", "--inplace"]


def _dependencies(files: StarterFiles, extras: list[str], chosen: str) -> list[str] | None:
    """Steps that install them without the project. None if only a build can tell which they are."""
    project = table_at(files.pyproject, "project")
    if project:
        is_static = not any(name.endswith("dependencies") for name in project.get("dynamic", ()))
        return [f"-r {PYPROJECT}{chosen}"] if is_static else None
    lines = files.setup.whole("install_requires")
    if lines is None or not all(files.extras[name] for name in extras):
        return None
    lines += files.setup.in_settings("install_requires")
    lines += [line for name in extras for line in files.extras[name]]
    return lines if all(map(as_requirement, lines)) else None
