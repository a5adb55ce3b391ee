"""Runs inside a cell, and writes what its torch says of itself to a JSON file."""

import gc
import importlib
import json
import sys
from pathlib import Path


def main(output: str, device_api: str) -> None:
    gc.disable()  # importing torch makes a million objects that stay
    import torch

    try:
        build = getattr(torch, "version", None) or importlib.import_module("torch.version")
    except ImportError:
        build = None
    facts = {
        name: str(getattr(build, name, None) or "") for name in ("cuda", "hip", "rocm", "xpu", "git_version")
    }
    facts["version"] = str(getattr(torch, "__version__", ""))
    facts["file"] = str(getattr(torch, "__file__", ""))
    if device_api != "cpu":
        api = getattr(torch, device_api, None)
        facts["device"] = "yes" if api and api.is_available() else ""
    Path(output).write_text(json.dumps(facts), "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
