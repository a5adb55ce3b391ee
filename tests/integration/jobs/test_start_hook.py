"""What every Python of a job does as it starts: seeds, warnings and memory. And notebooks, which need it."""

import json
import sys
from dataclasses import replace

import pytest

from pinbump.environment.audit import site_folders
from pinbump.evidence.collecting import run_with_evidence
from pinbump.jobs.invocation import Listeners
from pinbump.jobs.runners import run_job
from pinbump.model.results import State


def run_script(cell, code, seed=0):
    cell.write({"main.py": code})
    job = replace(cell.job("python", "main.py", kind="command"), seed=seed)
    return run_with_evidence(
        job, cell.environment, lambda job: run_job(job, cell.environment, cell.log, Listeners())
    )


def lines_of(job):
    assert job.tests[0].passed, job.tests[0].failures
    return job.evidence["output"][0]["lines"]


def write_torch(cell, code):
    (site,) = site_folders(cell.environment.venv)
    (site / "torch").mkdir()
    (site / "torch" / "__init__.py").write_text(code)


def test_every_process_has_a_seed_of_its_own_that_the_next_run_repeats(cell):
    write_torch(cell, "def manual_seed(number):\n    global seed\n    seed = number")
    code = """
        import multiprocessing, random, subprocess, sys, torch
        def draw(): print(random.random())
        if __name__ == "__main__":
            draw()
            print(torch.seed)
            for _ in range(2):
                subprocess.run([sys.executable, "-I", "-c", "import random; print(random.random())"])
                for method in multiprocessing.get_all_start_methods():
                    child = multiprocessing.get_context(method).Process(target=draw)
                    child.start()
                    child.join()
    """
    first, again, other = (lines_of(run_script(cell, code, seed)) for seed in (0, 0, 1))
    assert first == again
    assert len({*first, *other}) == 2 * len(first) >= 12


def test_a_programs_own_seed_wins_and_nothing_is_imported_for_it(cell):
    code = """
        import sys
        print({"random", "numpy", "torch", "json"} & set(sys.modules))
        import random
        random.seed(7)
        import torch
        print(random.random() == random.Random(7).random())
    """
    assert lines_of(run_script(cell, code)) == ["set()", "True"]


def test_a_warning_has_the_projects_line_and_is_shown_only_as_python_would(cell):
    write_torch(cell, "import warnings\ndef warn(text, kind): warnings.warn(text, kind)")
    cell.write({"lib.py": "import torch\ndef step():\n    torch.warn('going', DeprecationWarning)"})
    code = """\
        import lib, torch, warnings
        lib.step()
        torch.warn("slow path", UserWarning)
        warnings.filterwarnings("ignore", "unwanted")
        torch.warn("unwanted", UserWarning)
    """
    job = run_script(cell, code)
    assert {each["text"]: each["place"] for each in job.evidence["warnings"]} == {
        "DeprecationWarning: going": ["lib.py", 3],
        "UserWarning: slow path": ["main.py", 3],
    }
    log = cell.log.path.read_text("utf-8")
    assert "slow path" in log
    assert "going" not in log
    assert lines_of(job) == []


@pytest.mark.skipif(sys.platform == "win32", reason="memory is not measured there")
def test_the_peak_of_memory_names_its_test(cell):
    cell.write({"test_a.py": "def test_small(): pass\ndef test_large(): b'x' * (600 << 20)"})
    (record,) = cell.run().evidence["memory"]
    assert 600 << 20 < record["host"] < 750 << 20
    assert record["test"] == "test_a.py::test_large"


@pytest.mark.skipif(sys.platform == "win32", reason="memory is not measured there")
def test_what_the_recorder_takes_is_not_the_programs_memory(cell):
    code = "from pinbump_memory import meter\nmeter.pause()\nb'x' * (600 << 20)\nmeter.resume()"
    assert run_script(cell, code).evidence["memory"][0]["host"] < 500 << 20
    if sys.platform == "linux":
        job = run_script(cell, f"{code}\nb'x' * (200 << 20)")
        assert 200 << 20 < job.evidence["memory"][0]["host"] < 300 << 20


def run_notebook(cell, *sources):
    cells = [{"cell_type": "markdown", "metadata": {}, "source": ["# Title"]}]
    for source in sources:
        stale = [{"output_type": "stream", "name": "stdout", "text": "stale"}]
        lines = source.splitlines(keepends=True)
        cells.append(
            {"cell_type": "code", "execution_count": 1, "metadata": {}, "outputs": stale, "source": lines}
        )
    metadata = {"kernelspec": {"name": "users-own", "display_name": "Mine"}}
    text = json.dumps({"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 4}, indent=1)
    (cell.project / "in here").mkdir()
    (cell.project / "in here" / "a b.ipynb").write_bytes(
        b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()
    )
    return cell.run("in here/a b.ipynb", kind="notebook"), text.splitlines()


def test_a_notebook_runs_on_the_cells_python_in_its_own_folder(cell, tmp_path, monkeypatch):
    (tmp_path / "ipython/profile_default/startup").mkdir(parents=True)
    (tmp_path / "ipython/profile_default/startup/a.py").write_text("users = 1")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    job, rows = run_notebook(
        cell,
        f"import os, sys\nprint(sys.prefix == {str(cell.environment.venv)!r}, 'users' in dir())",
        "\nimport warnings\nwarnings.warn('mind')\nos.listdir()",
    )
    assert lines_of(job) == ["[cell 2]", "True False", "[cell 3]", "['a b.ipynb']"]
    file, line = next(each["place"] for each in job.evidence["warnings"] if "mind" in each["text"])
    assert (file, rows[line - 1].strip()) == ("in here/a b.ipynb", "\"warnings.warn('mind')\\n\",")


def test_a_notebooks_failure_names_its_cell_and_its_cause(cell):
    job, rows = run_notebook(cell, "print('Error: not this one')", "x = 1\nint('seven')", "print('never')")
    (failure,) = job.tests[0].failures
    assert failure.message.startswith("cell 3: ValueError: invalid literal for int()")
    assert "not this one" not in failure.message
    line = next(number for number, row in enumerate(rows, 1) if "seven" in row)
    assert f'a b.ipynb", line {line}' in failure.text


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_a_kernel_that_dies_is_a_crash(cell):
    job, _ = run_notebook(cell, "import os\nos.kill(os.getpid(), 11)")
    assert job.state is State.CRASHED
    assert job.tests[0].failures[0].message.startswith("cell 2: crashed with SIGSEGV")
