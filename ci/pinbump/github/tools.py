"""What a cell needs that GitHub's runners do not have ready: its Python, and on Windows the compiler."""

import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from pinbump.locks.uv import run_uv
from pinbump.model.cells import Cell
from pinbump.util.platforms import find_compiler, running_python

_CPP_TOOLS = "Microsoft.VisualStudio.Component.VC.Tools.x86.x64"


def prepare_runner(cells: Iterable[Cell]) -> None:
    """A failure here is left for the cell to report, as a Python or a compiler that is not installed."""
    install_pythons(cells)
    if sys.platform == "win32" and not find_compiler(os.environ):
        os.environ.update(msvc_variables())


def install_pythons(cells: Iterable[Cell]) -> None:
    versions = sorted({cell.python for cell in cells} - {running_python()})
    if versions:
        print(run_uv("python", "install", "--no-bin", "--no-registry", "--", *versions).tail, end="")


def msvc_variables() -> dict[str, str]:
    """Those of Visual Studio's developer prompt.

    They are set here and not by an earlier step, since bash puts Git's `link` before MSVC's on the PATH.
    """
    installer = Path(os.environ.get("PROGRAMFILES(X86)", ""), "Microsoft Visual Studio", "Installer")
    query = ["-latest", "-products", "*", "-requires", _CPP_TOOLS, "-property", "installationPath", "-utf8"]
    try:
        studio = subprocess.check_output([installer / "vswhere.exe", *query], encoding="utf-8").strip()
        if not studio:
            print("Visual Studio's C++ tools are not installed on this runner.")
            return {}
        script = Path(studio, "VC", "Auxiliary", "Build", "vcvarsall.bat")
        # With /u, `set` prints UTF-16, whatever the code page is.
        listing = subprocess.check_output(f'cmd /u /s /c ""{script}" x64 >nul && set"', encoding="utf-16-le")
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"Visual Studio's compiler could not be set up: {error}")
        return {}
    variables = {"DISTUTILS_USE_SDK": "1"}  # in such a prompt, torch builds no extension without it
    for line in listing.splitlines():
        name, _, value = line.partition("=")
        if name and value:
            variables[name.upper()] = value
    return variables
