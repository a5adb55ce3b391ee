"""The changes from torch 2.11 to 2.16 that raise nothing, under tests that assert only shapes."""

import subprocess

CHANGES = {
    ("gradient", "torch.Tensor.clamp", "model.py", 14, True),
    ("value", "torch.Tensor.clamp", "model.py", 18, True),
    ("random", "torch.nn.init.trunc_normal_", "model.py", 9, False),
}


def changes(triage):
    return {
        (each["kind"], each["call"], each["origin"]["file"], each["origin"]["line"], each["blocks"])
        for each in triage["differences"]
    }


def test_each_change_is_shown_at_its_line(silent):
    project, status, triage = silent
    assert (status, changes(triage), triage["tests"]) == (1, CHANGES, [])
    assert triage["reach"]["unreached"] == [{"file": "model.py", "line": 22}]
    (gradient,) = [each for each in triage["differences"] if each["kind"] == "gradient"]
    assert (gradient["old"], gradient["new"]) == ("1.0", "0.0")
    assert gradient["tests"] == ["test_model.py::test_model"]
    assert not list((project.folder / "out").rglob("*.bin"))


def test_a_script_tells_the_torches_apart(silent):
    project, _, triage = silent
    (script,) = [each["script"] for each in triage["differences"] if each["kind"] == "gradient"]
    ran = [subprocess.run([project.python(each), "-B", "-c", script]) for each in ("2.11.0", "2.16.0")]
    assert [each.returncode for each in ran] == [0, 1]


def test_a_script_with_no_matrix_shows_the_same(silent):
    project = silent[0]
    (project.folder / "matrix.yaml").unlink()
    (project.folder / "train.py").write_text(
        "import torch, model\n"
        "model.Gated()(torch.randn(2, 5, 16)).sum().backward()\n"
        "model.darken(torch.arange(6, dtype=torch.uint8))\n"
    )
    status, triage = project.run("2.16.0", "--baseline", "2.11.0", "--", "python", "train.py")
    assert (status, changes(triage)) == (1, CHANGES)
