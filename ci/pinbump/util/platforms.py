"""The operating systems and accelerators that a cell can name, and what this machine has."""

import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ACCELERATOR = re.compile(r"cpu|xpu|cu\d{3,}|rocm\d+(\.\d+)+")
DEFAULT_SYSTEM = "linux-x86_64"


@dataclass(frozen=True)
class System:
    wheel_platform: str  # a pattern for the platform tag of its wheels
    uv_platform: str
    vendors: tuple[str, ...]
    platform_system: str
    sys_platform: str
    machine: str


SYSTEMS = {
    "linux-x86_64": System(
        r"(many)?linux\w*_x86_64",
        "x86_64-manylinux_2_35",
        ("cpu", "cuda", "rocm", "xpu"),
        "Linux",
        "linux",
        "x86_64",
    ),
    "linux-aarch64": System(
        r"(many)?linux\w*_aarch64", "aarch64-manylinux_2_35", ("cpu", "cuda"), "Linux", "linux", "aarch64"
    ),
    "macos-arm64": System(
        r"macosx_\w+_(arm64|universal2)", "aarch64-apple-darwin", ("cpu",), "Darwin", "darwin", "arm64"
    ),
    "windows-x86_64": System(
        r"win_amd64", "x86_64-pc-windows-msvc", ("cpu", "cuda", "xpu"), "Windows", "win32", "AMD64"
    ),
}
# A project may declare these, though no cell can name them.
OTHER_SYSTEMS = {
    "macos-x86_64": System(r"macosx_\w+_(x86_64|universal2)", "", ("cpu",), "Darwin", "darwin", "x86_64"),
    "windows-arm64": System("win_arm64", "", ("cpu",), "Windows", "win32", "ARM64"),
}


def vendor_of(accelerator: str) -> str:
    if accelerator.startswith("rocm"):
        return "rocm"
    return "cuda" if accelerator.startswith("cu") else accelerator


def system_named(name: str) -> System:
    """One of SYSTEMS, or else this machine: an Intel Mac or Windows on Arm, say, which no matrix can name."""
    if name in SYSTEMS:
        return SYSTEMS[name]
    if name in OTHER_SYSTEMS and name != running_system():
        return OTHER_SYSTEMS[name]
    pattern = "|".join(map(re.escape, installable_platforms()))
    return System(pattern, "", ("cpu",), platform.system(), sys.platform, platform.machine())


@cache
def installable_platforms() -> tuple[str, ...]:
    """The platform tags of the wheels that this machine can install, by its C library or macOS version."""
    from packaging import tags  # `nox -l` does not need it

    return tuple(tags.platform_tags())


def is_possible(accelerator: str, system: str) -> bool:
    return vendor_of(accelerator) in system_named(system).vendors


def running_python() -> str:
    free_threaded = "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""
    return f"{sys.version_info.major}.{sys.version_info.minor}{free_threaded}"


def running_system() -> str:
    name = {"darwin": "macos", "win32": "windows"}.get(sys.platform, sys.platform)
    machine = platform.machine().lower()
    return f"{name}-{'x86_64' if machine == 'amd64' else machine}"


def has_device(vendor: str) -> bool:
    """Ask the driver, since torch is not installed yet. PINBUMP_DEVICES overrules the answer."""
    if vendor == "cpu":
        return True
    if (declared := os.environ.get("PINBUMP_DEVICES")) is not None:
        return vendor in declared.replace(",", " ").split()
    return _driver_lists(vendor)


@cache
def _driver_lists(vendor: str) -> bool:
    if vendor == "rocm":
        return Path("/dev/kfd").exists()
    tool, flag, sign = ("nvidia-smi", "-L", "GPU") if vendor == "cuda" else ("xpu-smi", "discovery", "Device")
    if not shutil.which(tool):
        return False
    try:
        listing = subprocess.run([tool, flag], capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return False
    return sign in listing.stdout


def lacking_here(accelerator: str, system: str) -> str:
    """Why this machine cannot run such a cell, or nothing if it can. No system means any."""
    if system and system != running_system():
        return f"this machine is {running_system()}, not {system}"
    vendor = vendor_of(accelerator)
    if not has_device(vendor):
        return f"this machine has no {vendor.upper()} device (if it has one, set PINBUMP_DEVICES={vendor})"
    if not is_possible(accelerator, running_system()):
        return f"PyTorch builds no {vendor.upper()} wheels for {running_system()}"
    return ""


def find_compiler(env: Mapping[str, str]) -> Path | None:
    """The C++ compiler that AOTInductor will use."""
    default = {"win32": "cl", "darwin": "clang++"}.get(sys.platform, "g++")
    found = shutil.which(env.get("CXX") or default, path=env.get("PATH"))
    return Path(found) if found else None


def usable_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1
