"""The parser and the published schema, which both come from matrix/keys.py."""

import dataclasses
import json
import re

import jsonschema
import pytest
import yaml

from pinbump.matrix import keys
from pinbump.matrix.expansion import CELL_KEYS
from pinbump.matrix.keys import matrix_schema
from pinbump.matrix.load import load_matrix
from pinbump.model.settings import Matrix, Suite
from pinbump.util.errors import InputError
from support.project import REPOSITORY

VALIDATOR = jsonschema.Draft7Validator(matrix_schema())
EVERYTHING = """
x-shared: &shared {A: 1}
baseline: {channel: stable, torch: 2.10, env: *shared}
candidates: [2.12.0, {wheel: torch-2.13.0-py3-none-any.whl, name: mine, companions: []}]
accelerators: [cpu, cuda12.6, rocm7.2]
python: 3.10
os: linux
companions: [torchvision, {name: torchao, channel: nightly, version: latest}]
exclude: {accelerator: rocm7.2}
include: [{torch: 2.13.0, os: [macos, windows], env: {B: b}}]
env: {C: ""}
install: numpy
suites:
  export: builtin
  aoti: {builtin: true, workers: auto, timeout: 10m}
  unit: {pytest: [., -q], workers: 2, job_timeout: 90, env: {D: true}}
  cpp: {command: ctest, junit: out.xml}
indexes: {pytorch: "https://mirror.example/whl", pypi: "https://mirror.example/simple", timeout: 60}
known: {test: a, cause: b, cell: c, link: "https://tracker.example/1", expires: 2027-01-31, reason: d}
blocking: {flaky: true, observations: shims}
reruns: 0
tier: full
models: []
shims: [include]
checkout: copy
pins: {ignore: docs, patterns: ["PT=(.*)", {regex: "V=(.*)", package: torchao, files: "*.cfg"}]}
after_bump: [make, [python, sync.py]]
runners: {cpu: ubuntu-latest, cu126: [self-hosted, gpu]}
containers: {cpu: ci, cu126: {image: ci, options: --gpus 1}}
profiles: {quick: {suites: [export]}}
"""


def as_an_editor_reads(text):
    return json.loads(json.dumps(yaml.safe_load(text), default=str))


def test_the_published_file_is_current(project):
    """To renew it: pinbump schema > docs/matrix.schema.json"""
    jsonschema.Draft7Validator.check_schema(matrix_schema())
    assert project.pinbump("schema").stdout == (REPOSITORY / "docs/matrix.schema.json").read_text("utf-8")


def test_both_take_a_file_that_uses_every_form(tmp_path):
    (tmp_path / "matrix.yaml").write_text(EVERYTHING)
    VALIDATOR.validate(as_an_editor_reads(EVERYTHING))
    matrix = load_matrix(tmp_path / "matrix.yaml")
    assert matrix.suites[1:] == (
        Suite("aoti", "builtin", timeout=600, workers=None),
        Suite("unit", "pytest", (".", "-q"), job_timeout=90, workers=2, env={"D": "true"}),
        Suite("cpp", "command", ("ctest",), "out.xml", timeout=3600),
    )
    assert matrix.policy.flaky_blocks
    assert matrix.reruns == 0
    assert matrix.after_bump == (("make",), ("python", "sync.py"))
    assert matrix.runners == (("cpu", ("ubuntu-latest",)), ("cu126", ("self-hosted", "gpu")))


@pytest.mark.parametrize(
    ("table", "model", "used_otherwise"),
    [
        (keys.PROFILE, Matrix, {*CELL_KEYS, "known", "blocking"}),
        (keys.SUITE, Suite, {"builtin", "pytest", "command", "notebook"}),
    ],
)
def test_every_key_has_a_field_to_go_to(table, model, used_otherwise):
    assert set(table.keys) - used_otherwise <= {field.name for field in dataclasses.fields(model)}


def test_every_matrix_in_the_docs_fits():
    pages = "".join(page.read_text("utf-8") for page in (REPOSITORY / "docs").glob("*.md"))
    examples = [*re.findall(r"(?s)```yaml\n(.*?)```", pages), (REPOSITORY / "matrix.yaml").read_text("utf-8")]
    documents = map(as_an_editor_reads, examples)
    matrices = [each for each in documents if not re.search(r"'(jobs|stages|uses)'", str(each))]
    assert len(matrices) > 8
    for matrix in matrices:
        VALIDATOR.validate({"baseline": "2.11.0", "candidates": "2.12.0"} | matrix)


@pytest.mark.parametrize(
    "mistake",
    [
        "pyhton: 3.11",
        "accelerators: cuda",
        "os: [plan9]",
        "reruns: -1",
        "suites: {unit: tests}",
        "suites: {unit: {pytest: ., command: make}}",
        "suites: {unit: {pytest: ., timeout: soon}}",
        "known: {test: a, reason: r, link: nowhere}",
        "companions: {channel: nightly}",
        "profiles: {a: {profiles: {}}}",
        "profiles: {a: {tier: most}}",
    ],
)
def test_both_refuse_a_mistake(tmp_path, mistake):
    (tmp_path / "matrix.yaml").write_text(text := f"baseline: 2.11.0\ncandidates: 2.12.0\n{mistake}")
    assert not VALIDATOR.is_valid(as_an_editor_reads(text))
    with pytest.raises(InputError):
        load_matrix(tmp_path / "matrix.yaml")
