"""The line in every cell's site-packages that runs incell/pinbump_start.py in each Python of a job.

Unlike a folder on PYTHONPATH, it survives a command that sets its own. It does nothing without its variable.
"""

from pathlib import Path

from pinbump.environment.audit import site_folders

START_HOOK = (
    'import os, sys; "PINBUMP_START" in os.environ and "pinbump_start" not in sys.modules and '
    'sys.version_info >= (3, 8) and (sys.path.append(os.environ["PINBUMP_START"]), '
    '__import__("pinbump_start"))\n'
)


def install_start_hook(venv: Path) -> None:
    for site in site_folders(venv):
        (site / "pinbump_start.pth").write_text(START_HOOK, "utf-8")
