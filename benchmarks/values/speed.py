"""Time a run with `compare: true` beside one with `compare: false`, from torch 2.11 to 2.16.

    python benchmarks/values/speed.py WORK [E3NN_CHECKOUT [KEYWORD]]

It runs four pretrained models from a script, or else e3nn's tests/nn, or those that KEYWORD selects.
The environments are warm, and the baseline runs each time.
CPU time counts every process, and means more than wall time on a busy machine.
"""

import json
import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

MODELS = """\
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForSeq2SeqLM

torch.manual_seed(0)
ids = torch.randint(1000, 2000, (2, 64))
with torch.no_grad():
    AutoModel.from_pretrained("distilbert/distilbert-base-uncased")(ids)
    AutoModel.from_pretrained("facebook/dinov2-small")(torch.rand(1, 3, 224, 224))
    AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").generate(ids, max_new_tokens=16)
    AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small").generate(ids, max_new_tokens=16)
"""
PINS = {
    "baseline": {"channel": "pypi", "torch": "2.11.0"},
    "candidates": [{"channel": "pypi", "torch": "2.16.0"}],
}


def timed(project, keys, keyword):
    (project / "matrix.yaml").write_text(json.dumps(PINS | keys))
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    command = [sys.executable, "-m", "pinbump", "run", "--fresh", *(["-k", keyword] if keyword else [])]
    subprocess.run(command, cwd=project, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(*next(project.glob("*reports/latest/triage.md")).read_text().splitlines()[:3:2], sep="\n")
    return time.monotonic() - started, sum(after[:2]) - sum(before[:2])


def main(work, e3nn=None, keyword=None):
    project = Path(work, "e3nn" if e3nn else "models").resolve()
    os.environ["PINBUMP_CACHE_DIR"] = str(cache := Path(work, "cache").resolve())
    if e3nn:
        shutil.copytree(e3nn, project, dirs_exist_ok=True)
        keys = {"install": ["scipy", "opt_einsum_fx", "sympy"], "suites": {"nn": {"pytest": "tests/nn"}}}
    else:
        project.mkdir(parents=True, exist_ok=True)
        (project / "models.py").write_text(MODELS)
        keys = {"install": ["transformers"], "suites": {"models": {"command": ["python", "models.py"]}}}
    # This one builds the environments and scans the source, which neither side is to pay for.
    timed(project, keys | {"compare": False}, keyword and "test_copy and gate_points_2101")
    plain, compared = (timed(project, keys | {"compare": each}, keyword) for each in (False, True))
    for name, without, with_it in zip(("wall", "CPU"), plain, compared, strict=True):
        print(f"{name}: {without:.1f} s without, {with_it:.1f} s with, {with_it / without:.2f} times")
    recorded = sum(file.stat().st_size for file in cache.glob(f"envs/{project.name}-*/*/calls/*/*/*"))
    print(f"recorded: {recorded / 1e6:.0f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
