"""Stands before pip while `setup` steps run, so that `pip install` works and leaves torch alone.

pip cannot be told to ignore a requirement, and scripts often ask for the old torch. uv can, so it
does the installing. Every other command, and any option that uv lacks, goes to the real pip,
whose constraints then refuse another torch.
"""

from __future__ import annotations

import importlib
import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

# These only change what pip prints or asks.
_COSMETIC = re.compile(
    r"--(no-warn-[\w-]+|disable-pip-version-check|no-input|(progress-bar|root-user-action)=.*)"
)


def _through_uv(arguments: list[str]) -> None:
    """Ends the process, unless uv cannot stand in."""
    settings = json.loads(os.environ["PINBUMP_PIP"])
    python = Path(settings["python"])
    if "PIP_PYTHON" not in os.environ and Path(sys.prefix).resolve() != python.parents[1].resolve():
        os.environ.pop("PIP_CONSTRAINT", None)  # the script has made an environment of its own
        return
    words = [word for word in arguments if not _COSMETIC.fullmatch(word)]
    verb = next((word for word in words if not word.startswith("-")), "")
    if verb not in ("install", "uninstall") or {"-h", "--help"} & set(words):
        return
    words.remove(verb)
    if verb == "uninstall":
        words = [word for word in words if word.lower() not in (*settings["held"], "-y", "--yes")]
        if all(word.startswith("-") for word in words):
            sys.exit(0)
    else:
        words.append("--no-sources")
        if not settings["searches_others"] and _names_only_pytorchs_index(words):
            words.append("--index-strategy=unsafe-best-match")  # as pip chooses
    command = [settings["uv"], "pip", verb, "--python", str(python), *words]
    if subprocess.run([*command, "--help"], capture_output=True, check=False).returncode == 0:
        sys.exit(subprocess.run(command, check=False).returncode)


def _names_only_pytorchs_index(words: list[str]) -> bool:
    """Beside any other index, pip's way of choosing would prefer a newer namesake on PyPI."""
    files = [
        Path(word).read_text("utf-8", "replace")
        for word in words
        if os.path.isfile(word) and word.endswith((".txt", ".in"))
    ]
    places = re.findall(r"(?:--extra-index-url|--find-links|\s-f)[ =]+(\S+)", " ".join(["", *words, *files]))
    return bool(places) and all("pytorch.org/" in place for place in places)


def _main() -> None:
    is_module = __name__ == "__main__"
    if is_module or re.fullmatch(r"pip[\d.]*(\.exe)?", Path(sys.argv[0]).name):
        _through_uv(sys.argv[1:])
    here = Path(__file__).parent
    sys.path[:] = [path for path in sys.path if Path(path) != here]
    if is_module:
        runpy.run_module("pip", run_name="__main__", alter_sys=True)
    else:
        del sys.modules["pip"]
        importlib.import_module("pip")


_main()
