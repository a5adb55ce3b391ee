"""Running short programs on many real releases of torch."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

# Each program gets a fork of its own, so that torch is imported once and no program affects the next.
DRIVER = """
import json, os, runpy, sys, warnings
import torch
outcomes = {}
for name, (path, strict) in json.load(sys.stdin).items():
    if not os.fork():
        warnings.simplefilter("error" if strict else "ignore")
        try:
            outcome = {"result": repr(runpy.run_path(path).get("result"))}
        except Exception as error:
            outcome = {"error": f"{type(error).__name__}: {error}"}
        with open(path + ".json", "w") as file:
            json.dump(outcome, file)
        os._exit(0)
    os.wait()
"""


def release_before(release):
    return f"2.{int(release.partition('.')[2]) - 1}"


def python_with(release):
    """The Python of an environment with this torch. All of them together take tens of gigabytes."""
    if not os.environ.get("REAL_TORCHES"):
        pytest.skip("REAL_TORCHES must name a folder to keep an environment of each release in")
    venv = Path(os.environ["REAL_TORCHES"], release)
    if not venv.exists():
        subprocess.run([find_uv_bin(), "venv", "-p", sys.executable, venv], check=True)
        install = ["pip", "install", "-p", venv, f"torch=={release}.*", "numpy<2", "setuptools"]
        subprocess.run([find_uv_bin(), *install], check=True)
    return venv / "bin" / "python"


def run_on(python, programs, folder, strict=()):
    """Each program's `result`, or its `error`. For those named in `strict`, a warning is an error."""
    request = {}
    for name, source in programs.items():
        (folder / f"{name}.py").write_text(source)
        request[name] = (str(folder / f"{name}.py"), name in strict)
    variables = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    subprocess.run([python, "-c", DRIVER], input=json.dumps(request), text=True, env=variables, check=True)
    return {name: json.loads((folder / f"{name}.py.json").read_text()) for name in programs}
