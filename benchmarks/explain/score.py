"""Whether the experiments name the true cause of the real breaks in breaks.toml, and how long they take.

    python benchmarks/explain/score.py WORK [NAME ...]

Breaks that need the same packages share one run, in a folder under WORK. The wheels come from PyPI.
A second call goes on where the first stopped. Delete WORK to start again.
"""

import json
import os
import statistics
import sys
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import tomli

from pinbump.cli import main as pinbump
from pinbump.pipeline.experiments import experiment

BREAKS = tomli.loads(Path(__file__).with_name("breaks.toml").read_text("utf-8"))


def packages_of(name):
    return BREAKS[name]["torch"], *BREAKS[name].get("install", ())


def run(packages):
    """In the current folder, and with no experiment."""
    files = {f"test_{name}.py": BREAKS[name]["test"] for name in BREAKS if packages_of(name) == packages}
    for file, test in files.items():
        Path(file).write_text(f"import torch\n{test}", "utf-8")
    torch, *install = packages
    matrix = {
        "baseline": {"channel": "pypi", "torch": "2.11.0"},
        "candidates": [{"channel": "pypi", "torch": torch}],
        "install": ["numpy", *install],
        "checks": ["abi"] if install else [],
        "suites": {"unit": {"pytest": list(files), "workers": 0}},
    }
    Path("matrix.yaml").write_text(json.dumps(matrix), "utf-8")
    with patch("pinbump.cli.commands.run.explain_first_causes"):
        pinbump(["run", "--out", "out"])


def explain(name):
    """Keeps the CPU seconds of the experiments on this one break."""

    def timed(lab, triage, questions):
        own = [each for each in questions if each.test and f"test_{name}" in each.test.key]
        before = sum(os.times()[:4])
        triage, interrupted = experiment(lab, triage, own)
        if interrupted:
            raise SystemExit("interrupted")
        Path(f"{name}.seconds").write_text(str(sum(os.times()[:4]) - before))
        return triage, False

    with patch.multiple("pinbump.cli.commands.explain", experiment=timed, conclude=lambda *_: 0):
        pinbump(["explain", "out"])


def answer(name):
    """In the form of a break's `cause`, or None."""
    triage = json.loads(Path("out/triage.json").read_bytes())
    for test in triage["tests"]:
        if test["category"] == "new" and f"test_{name}" in (test["classname"], test["name"]):
            cause = next(each for each in triage["causes"] if each["id"] == test["cause"])
            if cause["suspects"]:
                return sorted(f"{each['file']}::{each['function']}" for each in cause["suspects"])
            done = cause["experiment"] or {"ending": ""}
            if done["ending"] in ("library", "package"):
                return ", ".join(done["names"])
            return done["ending"] if done["ending"] in ("compiled", "version") else None
    return "(the test does not break)"


def grade_of(found, cause):
    if isinstance(found, list) and set(cause) < set(found):
        return "wider"  # the cause is proven only together with other changes
    return "right" if found == cause else "wrong" if found else "none"


def main(work, *chosen):
    work, rows = Path(work).resolve(), []
    for name in chosen or BREAKS:
        (folder := work / "-".join(packages_of(name)[:2])).mkdir(parents=True, exist_ok=True)
        os.chdir(folder)
        if not Path("out/triage.json").exists():
            run(packages_of(name))
        if not (kept := Path(f"{name}.seconds")).exists():
            explain(name)
        found, seconds = answer(name), float(kept.read_text()) if kept.exists() else 0
        grade = grade_of(found, BREAKS[name]["cause"])
        print(f"{name:22} {grade:5} {seconds:4.0f} CPU s  {found}", flush=True)
        rows += [] if BREAKS[name].get("known") else [(grade, seconds)]
    if rows:
        grades, times = zip(*rows, strict=True)
        print(f"Without the known ones: {dict(Counter(grades))}, median {statistics.median(times):.0f} CPU s")


if __name__ == "__main__":
    main(*sys.argv[1:])
