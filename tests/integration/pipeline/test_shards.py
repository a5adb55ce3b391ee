"""Sharded runs, by the commands of the GitLab recipe in docs/commands.md."""

import re
import shlex
import shutil
import string
import subprocess
import sys
from collections import Counter

import pytest
import yaml

from support.project import BASELINE, CANDIDATE, REPOSITORY, script

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the recipe uses sh")

TESTS = """
import os, pytest, torch
NEW = "2.12" in torch.__version__
@pytest.fixture(autouse=True)
def note(request):
    open(os.environ["RAN"], "a").write(f"{NEW}:{request.node.name}\\n")
if NEW:
    def test_added(): pass
@pytest.mark.parametrize("value", [*range(10), torch.__version__])
def test_each(value): assert not (NEW and value == 7 and "BROKEN" in os.environ)
"""
NOTE = "import os, torch; open(os.environ['RAN'], 'a').write(f'{torch.__version__}:command\\n')"


def run_job(project, name, **variables):
    blocks = re.findall(r"```yaml\n(.*?)```", (REPOSITORY / "docs/commands.md").read_text("utf-8"), re.S)
    done = None
    for line in yaml.safe_load(blocks[-1])[name]["script"]:
        program, *arguments = shlex.split(string.Template(line).substitute(variables))
        if program == "pinbump":
            done = project.pinbump(*arguments, out=arguments[-1])
        else:
            subprocess.run([program, *arguments], check=True)
    return done


def run_pipeline(project):
    run_job(project, "durations")
    shards = [run_job(project, "shard", CI_NODE_INDEX=index, CI_NODE_TOTAL=2) for index in (1, 2)]
    return shards, run_job(project, "verdict")


def splits(done):
    return [job.get("split") for job in done.result()["jobs"]]


def test_the_gitlab_recipe(project, tmp_path, monkeypatch):
    project.serve_releases()
    project.write({"test_a.py": TESTS})
    suites = {"unit": {"pytest": "test_a.py"}, "command": script(NOTE)}
    project.matrix(suites=suites, reruns=0, checks=["api"], env={"RAN": str(tmp_path / "ran")})

    shards, verdict = run_pipeline(project)
    assert verdict.status == 0, verdict
    assert not verdict.triage["partial"]
    assert [shard.triage["partial"] for shard in shards] == [True, True]
    ran = Counter((tmp_path / "ran").read_text().split())
    assert len(ran) == 11 + 12 + 2
    assert set(ran.values()) == {1}
    assert sorted(shard.states()["api"] for shard in shards) == ["completed", "deselected"]
    assert verdict.log("unit", BASELINE).count("test session starts") == 2
    assert (verdict.out / "cells" / CANDIDATE / "junit/unit.xml").read_text().count("<testcase") == 12

    alone = project.pinbump("report", "reports/parts/1", "--out", "alone")
    assert alone.status == 3
    assert "no result for shard 2/2" in alone.stdout
    first_splits = splits(shards[0])
    shutil.move("reports/parts", tmp_path / "first")

    # The second pipeline has the first one's durations.
    monkeypatch.setenv("BROKEN", "1")
    shards, verdict = run_pipeline(project)
    assert verdict.status == 1, verdict
    assert verdict.categories == {"test_each[7]": "new"}
    assert splits(shards[0]) != first_splits

    passing = next(number for number, shard in enumerate(shards, 1) if shard.status == 0)
    mixed = project.pinbump(
        "report", f"reports/parts/{passing}", tmp_path / f"first/{3 - passing}", "--out", "mix"
    )
    assert mixed.status == 3
    assert "did not split the same tests" in mixed.stdout


@pytest.mark.parametrize("shard", ["0/2", "3/2"])
def test_a_shard_that_cannot_be_is_bad_input(project, shard):
    done = project.process("pinbump", "run", "--shard", shard)
    assert done.status == 2
    assert "such as 2/4" in done.stderr
