"""Runs inside a cell, and imports torch and then the module of one installed package."""

import importlib
import importlib.metadata
import importlib.util
import sys


def main(package: str) -> None:
    importlib.import_module("torch")
    modules = [package.replace("-", "_")]
    if not importlib.util.find_spec(modules[0]):
        files = importlib.metadata.files(package) or []
        modules = sorted({file.parts[0] for file in files if file.parts[1:] == ("__init__.py",)}) or modules
    for module in modules:
        importlib.import_module(module)


if __name__ == "__main__":
    main(sys.argv[1])
