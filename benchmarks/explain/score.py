"""Whether the experiments name the true cause of the real breaks in breaks.toml, and how long they take.

    python benchmarks/explain/score.py WORK [NAME ...]

Breaks that need the same packages share one run, in a folder under WORK. The wheels come from PyPI.
"""

import json
import os
import statistics
import sys
from collections import Counter, defaultdict
from pathlib import Path
from unittest.mock import patch

import tomli

from pinbump.cli import main as pinbump
from pinbump.pipeline.experiments import experiment, open_questions

BREAKS = tomli.loads(Path(__file__).with_name("breaks.toml").read_text("utf-8"))


def run(folder, torch, install, names):
    """The run's triage, and the CPU seconds of the experiments on each break."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / f"test_{name}.py").write_text(f"import torch\n{BREAKS[name]['test']}", "utf-8")
    matrix = {
        "baseline": {"channel": "pypi", "torch": "2.11.0"},
        "candidates": [{"channel": "pypi", "torch": torch}],
        "install": ["numpy", *install],
        "checks": ["abi"] if install else [],
        "suites": {"unit": {"pytest": [f"test_{name}.py" for name in names], "workers": 0}},
    }
    (folder / "matrix.yaml").write_text(json.dumps(matrix), "utf-8")
    seconds = {}

    def explain_each(lab, triage):
        for question in open_questions(lab, triage):
            if name := next((name for name in names if question.test and is_of(question.test, name)), None):
                before = sum(os.times()[:4])
                triage, _ = experiment(lab, triage, [question])
                seconds[name] = sum(os.times()[:4]) - before

    os.chdir(folder)
    with patch("pinbump.cli.commands.run.explain_first_causes", explain_each):
        pinbump(["run", "--out", "out"])
    return json.loads((folder / "out/triage.json").read_bytes()), seconds


def is_of(test, name):
    return f"test_{name}" in (test.classname, test.name)


def answer(triage, name):
    """In the form of a break's `cause`, or None."""
    for test in triage["tests"]:
        if test["category"] == "new" and f"test_{name}" in (test["classname"], test["name"]):
            cause = next(each for each in triage["causes"] if each["id"] == test["cause"])
            if cause["suspects"]:
                return sorted(f"{each['file']}::{each['function']}" for each in cause["suspects"])
            done = cause["experiment"] or {"ending": ""}
            if done["ending"] in ("library", "package"):
                return ", ".join(done["names"])
            return "compiled" if done["ending"] == "compiled" else None
    return "(the test does not break)"


def main(work, *chosen):
    work, runs, rows = Path(work).resolve(), defaultdict(list), []
    for name in chosen or BREAKS:
        runs[BREAKS[name]["torch"], tuple(BREAKS[name].get("install", ()))].append(name)
    for (torch, install), names in runs.items():
        triage, seconds = run(work / "-".join([torch, *install[:1]]), torch, install, names)
        for name in names:
            found = answer(triage, name)
            grade = "right" if found == BREAKS[name]["cause"] else "wrong" if found else "none"
            rows.append((name, grade, seconds.get(name, 0), found))
    for name, grade, took, found in rows:
        print(f"{name:22} {grade:5} {took:4.0f} CPU s  {found}")
    if counted := [row for row in rows if not BREAKS[row[0]].get("known")]:
        median = statistics.median(row[2] for row in counted)
        print(f"Without the known ones: {dict(Counter(row[1] for row in counted))}, median {median:.0f} CPU s")


if __name__ == "__main__":
    main(*sys.argv[1:])
