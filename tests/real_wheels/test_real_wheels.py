"""The README's two runs, on real wheels from PyPI. `nox -s real_wheels` runs these."""

import json
import subprocess
import sys

from support.project import REPOSITORY

INCIDENT = "FoldAndAnnotateQParamsPass: expected scalar type torch.float32 but found torch.int32"
LEAST_TESTS = {"export": 12, "aoti": 4, "tosa": 16}


def run_matrix(out, *arguments):
    command = [sys.executable, "-m", "nox", "-s", "matrix", "--", "--out", out, *arguments]
    status = subprocess.run(command, cwd=REPOSITORY).returncode
    return status, json.loads((out / "triage.json").read_text("utf-8"))


def versions(triage, package):
    return [row["installed"]["packages"][package] for row in triage["grid"]]


def test_the_default_matrix_passes_with_every_suite_run_in_both_cells(tmp_path):
    status, triage = run_matrix(tmp_path)
    assert status == 0
    assert triage["verdict"] == "pass"
    assert versions(triage, "torch") == ["2.15.0", "2.16.0"]
    assert versions(triage, "executorch") == ["1.6.0"] * 2
    for row in triage["grid"]:
        passed = {square["suite"]: square["passed"] for square in row["squares"]}
        assert all(passed[suite] >= least for suite, least in LEAST_TESTS.items()), passed
    listed = {(test["classname"], test["name"]): test["category"] for test in triage["tests"]}
    assert listed["torchao", "torch.jit.script"] == "advisory"


def test_the_replay_finds_the_real_incident(tmp_path):
    # Only the slice that 2.12 breaks. The test above has run every suite.
    suites = ("--suite", "abi", "--suite", "tosa", "-k", "sigmoid_into_bmm")
    status, triage = run_matrix(tmp_path, "--profile", "replay-2.12", *suites)
    assert status == 1
    assert triage["verdict"] == "regression"
    assert versions(triage, "torch") == ["2.11.0", "2.12.0"]
    assert versions(triage, "executorch") == ["1.2.0"] * 2
    blocking = [test["name"] for test in triage["tests"] if test["category"] == "new"]
    assert "executorch/kernels/quantized/libquantized_ops_aot_lib.so" in blocking
    # The run's own two minutes may not be enough on a busy machine.
    subprocess.run([sys.executable, "-m", "pinbump", "explain", tmp_path], cwd=REPOSITORY)
    triage = json.loads((tmp_path / "triage.json").read_text("utf-8"))
    (incident,) = [cause for cause in triage["causes"] if INCIDENT in cause["headline"]]
    (suspect,) = incident["suspects"]
    assert (suspect["function"], suspect["proven"]) == ("common_meta_baddbmm_bmm", True)
    assert "torch.ops.aten.bmm" in incident["script"] and "executorch" not in incident["script"]
    assert not any(cause["may_explain"] for cause in triage["causes"])
    assert incident["origin"]["file"].startswith("executorch/")
    new_failures = (tmp_path / "triage.md").read_text("utf-8").partition("\n## New failures")[2]
    assert INCIDENT in new_failures.partition("\n## ")[0]
    assert "With 2.11's `common_meta_baddbmm_bmm`, the test passes." in new_failures
