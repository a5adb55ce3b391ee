"""A secret is planted wherever one can come in, and all that pinbump writes is searched for it."""

import base64
import random
import re
import string
import sys
from pathlib import Path

import pytest

from support.github_api import served_github
from support.github_workflow import WorkflowRun, adopted
from support.project import CANDIDATE, script
from support.wheels import wheel

github = pytest.fixture(served_github)

TESTS = """
    import base64, json, os, pathlib, warnings, pytest, torch
    NEW = torch.__version__.startswith("2.12")
    NAMES = ["HF_TOKEN", "PATH_PART", "LOGIN", "QUERY", "CELL_SECRET", "SUITE_PASSWORD", "MADE_TOKEN"]
    VALUES = [os.environ[name] for name in NAMES]
    VALUES.append(pathlib.Path(".env").read_text().split("=")[-1].strip())

    def load(*arguments): return not NEW
    def test_argument(): assert load("tiny", os.environ["HF_TOKEN"])
    def test_shortened(): assert not NEW or dict(zip(NAMES, VALUES)) == {}
    def test_compared(): assert os.environ["HF_TOKEN"] == os.environ["HF_TOKEN"][:-1] + "!"
    def test_lines(): assert os.environ["SSH_PRIVATE_KEY"] == "another\\nkey"
    def test_skipped(): pytest.skip(str(VALUES))

    def test_spelt(record_property):
        print(*VALUES, json.dumps(VALUES), *(base64.b64encode(f"me:{v}".encode()) for v in VALUES))
        record_property("observe:values", VALUES[:1 + NEW])
        warnings.warn(str(VALUES), DeprecationWarning)
        if NEW: raise RuntimeError(repr(VALUES))

    @pytest.mark.parametrize("value", [os.environ["HF_TOKEN"], os.environ["SUITE_PASSWORD"]])
    def test_named(value): assert not NEW or value != os.environ["HF_TOKEN"]
"""
EXPORT = """import os
print(made := os.environ["SOURCE"][::-1])
print(f"MADE_TOKEN={made}", file=open(os.environ["PINBUMP_ENV"], "a"))
"""


def serve_under(index, prefix):
    """The same pages and files again, under a folder whose name is the mirror's token."""
    for path, anchors in list(index.pages.items()):
        index.pages[prefix + path] = {n: a.replace('href="', f'href="{prefix}') for n, a in anchors.items()}
    index.files |= {prefix + path: data for path, data in index.files.items()}


def leaks(planted, texts):
    """Any eight characters in a row of a secret count, and so does its basic login."""
    parts = {}
    for name, value in planted.items():
        for spelt in (value, base64.b64encode(f"me:{value}".encode()).decode()[4:]):
            parts |= {spelt[at : at + 8]: name for at in range(len(spelt) - 7)}
    pattern = re.compile("|".join(map(re.escape, parts)))
    return sorted(
        {(str(where), parts[part]) for where, text in texts.items() for part in pattern.findall(text)}
    )


def written(*folders):
    """But for the copies of the project's own files, and what `setup`, Python and uv keep for themselves."""
    own = [Path(name).read_bytes() for name in (".env", "matrix.yaml")]
    files = (
        path for folder in folders for path in folder.rglob("*") if path.is_file() and not path.is_symlink()
    )
    return {
        path: path.read_text("utf-8", "replace")
        for path in files
        if not {"exported.env", "bytecode", "site-packages", "uv"} & set(path.parts)
        and path.read_bytes() not in own
    }


@pytest.mark.parametrize("seed", [23])
def test_no_secret_is_written_and_the_run_can_be_used_again(seed, project, index, monkeypatch, tmp_path):
    chance = random.Random(seed)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))  # or the search would read this machine's caches

    def secret(symbols=""):
        letters = chance.choices(string.ascii_letters + string.digits, k=chance.randint(24, 44))
        return "".join([*letters[:10], symbols, *letters[10:]])

    ambient = {name: secret() for name in ("HF_TOKEN", "PATH_PART", "LOGIN", "QUERY", "SOURCE")}
    ambient["SSH_PRIVATE_KEY"] = f"{secret('+/')}\n{secret()}"
    own = {"CELL_SECRET": secret("<&>"), "SUITE_PASSWORD": secret("'\"\\é"), "dotenv": secret()}
    planted = ambient | own | {"MADE_TOKEN": ambient.pop("SOURCE")[::-1]}
    for name, value in ambient.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("SOURCE", planted["SOURCE"])
    project.serve_releases()
    index.add("pypi", lib := wheel("lib", "1.0"))
    serve_under(index, f"/{ambient['PATH_PART']}")
    index.login = f"me:{ambient['LOGIN']}"
    mirror = index.url.replace("://", "://me:${LOGIN}@") + "/${PATH_PART}"
    project.write({"tests/test_a.py": TESTS, ".env": f"SERVICE_API_KEY={own['dotenv']}\n"})
    project.write({"requirements.txt": f"lib @ {mirror}/packages/{lib.filename}?key=${{QUERY}}\n"})
    index.files[f"/{ambient['PATH_PART']}/packages/{lib.filename}?key={ambient['QUERY']}"] = lib.data
    project.matrix(
        indexes={"pytorch": f"{mirror}/whl", "pypi": f"{mirror}/simple"},
        install=["-r requirements.txt"],
        setup=[["python", "-c", EXPORT]],
        env={"CELL_SECRET": own["CELL_SECRET"], "TOKENIZERS_PARALLELISM": "false", "SECRET": "1"},
        suites={
            "unit": {"pytest": ["tests"], "env": {"SUITE_PASSWORD": own["SUITE_PASSWORD"]}, "workers": 1},
            "command": script("import os; raise SystemExit(os.environ['CELL_SECRET'])"),
        },
        rerun_budget={"attempts": 2},
    )

    runs = [done := project.run()]
    categories = {re.sub(r"~\w+", "", name): category for name, category in done.categories.items()}
    assert categories == {
        **dict.fromkeys(["test_argument", "test_shortened", "test_spelt", "test_named[****]"], "new"),
        **dict.fromkeys(["test_compared", "test_lines", "command"], "broken_trunk"),
    }, done
    assert "/${PATH_PART}/" in (done.out / "cells" / CANDIDATE / "pylock.toml").read_text("utf-8")
    texts = written(tmp_path / "pinbump cache")

    # The stored addresses must work with nothing cached.
    monkeypatch.setenv("PINBUMP_CACHE_DIR", str(tmp_path / "second cache"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "second uv cache"))
    [named] = (
        test["nodeid"]
        for test in done.result()["jobs"][0]["tests"]
        if "failures" in test and "[" in test["name"]
    )
    runs.append(project.pinbump("repro", "--from", "out", CANDIDATE, "unit", named))
    assert "1 failed" in runs[-1].stdout, runs[-1]
    (done.out / "cells" / CANDIDATE / "pylock.toml").unlink()
    runs.append(project.pinbump("run", "--resume", "out"))
    assert runs[-1].status == 1, runs[-1]
    assert runs[-1].states() == done.states()

    texts |= written(done.out) | {number: run.stdout + run.stderr for number, run in enumerate(runs)}
    del planted["SOURCE"]
    assert leaks(planted, texts) == []


@pytest.mark.skipif(sys.platform == "win32", reason="the steps are run by bash")
def test_a_workflow_installs_through_a_declared_secret_and_posts_none_of_it(project, index, github):
    token = "Zr9Tb4Vc8Wd1Yk6Np3Js"
    project.serve_releases(new="import os; KEY = os.environ['MIRROR']")
    serve_under(index, f"/{token}")
    project.matrix(
        indexes={"pytorch": index.url + "/${MIRROR}/whl", "pypi": index.url + "/${MIRROR}/simple"},
        suites={"smoke": script("import torch; raise SystemExit(getattr(torch, 'KEY', 0))")},
        reruns=0,
    )
    project.commit()
    run = WorkflowRun(github, project.root, adopted("nightly"), secrets={"env": f"MIRROR={token}"}).start()
    assert run.triage["verdict"] == "regression", run
    assert "exit status 1: ****" in str(vars(github))
    texts = {"GitHub": str(vars(github)), "artifact": str(run.files(CANDIDATE))}
    for name, job in run.jobs.items():
        texts[name] = job.summary + job.log.replace(f"::add-mask::{token}", "")
    assert leaks({"MIRROR": token}, texts) == []
