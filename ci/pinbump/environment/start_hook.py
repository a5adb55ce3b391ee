"""The line in every cell's site-packages that can start the recorder of calls in each Python process.

Unlike a folder on PYTHONPATH, it survives a command that sets its own. It does nothing without its variable.
"""

from pathlib import Path

from pinbump.environment.audit import site_folders

START_HOOK = (
    'import os, sys; "PINBUMP_CALLS" in os.environ and sys.version_info >= (3, 8) and '
    '(sys.path.append(os.environ["PINBUMP_CALLS_CODE"]), '
    '__import__("pinbump_calls.startup").startup.start())\n'
)


def install_start_hook(venv: Path) -> None:
    for site in site_folders(venv):
        (site / "pinbump_calls.pth").write_text(START_HOOK, "utf-8")
