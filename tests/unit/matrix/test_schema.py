"""The published schema and the parser must know the same keys and words."""

import json
import re

import jsonschema
import pytest
import yaml

from pinbump.matrix.load import load_matrix
from pinbump.matrix.schema import matrix_schema
from pinbump.util.errors import InputError
from pinbump.util.yaml_nodes import Node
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
profiles: {quick: {suites: [export]}}
"""


def as_an_editor_reads(text):
    return json.loads(json.dumps(yaml.safe_load(text), default=str))


def parts(schema):
    if isinstance(schema, dict):
        yield schema
    for inner in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from parts(inner)


def test_the_published_file_is_current(project):
    """To renew it: pinbump schema > docs/matrix.schema.json"""
    jsonschema.Draft7Validator.check_schema(matrix_schema())
    assert project.pinbump("schema").stdout == (REPOSITORY / "docs/matrix.schema.json").read_text("utf-8")


def test_the_parser_and_the_schema_have_the_same_keys_and_words(tmp_path, monkeypatch):
    keys, words = set(), set()
    fields, choice = Node.fields, Node.choice

    def noting_fields(node, allowed, aliases=None):
        keys.add(frozenset(allowed))
        return fields(node, allowed, aliases)

    def noting_choice(node, choices, aliases=None):
        words.add(frozenset([*choices, *(aliases or ())]))
        return choice(node, choices, aliases)

    monkeypatch.setattr(Node, "fields", noting_fields)
    monkeypatch.setattr(Node, "choice", noting_choice)
    (tmp_path / "matrix.yaml").write_text(EVERYTHING)
    load_matrix(tmp_path / "matrix.yaml")
    VALIDATOR.validate(as_an_editor_reads(EVERYTHING))
    schemas = list(parts(matrix_schema()))
    assert keys == {frozenset(each["properties"]) for each in schemas if "properties" in each}
    assert {each for each in words if "true" not in each} == {
        frozenset(each["enum"]) for each in schemas if "enum" in each
    }


def test_every_matrix_in_the_docs_fits():
    pages = "".join(page.read_text("utf-8") for page in (REPOSITORY / "docs").glob("*.md"))
    examples = [*re.findall(r"(?s)```yaml\n(.*?)```", pages), (REPOSITORY / "matrix.yaml").read_text("utf-8")]
    matrices = [
        each for each in map(as_an_editor_reads, examples) if "jobs" not in each and "uses" not in str(each)
    ]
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
        "known: {test: a, link: 'https://tracker.example/1'}",
        "companions: {channel: nightly}",
        "profiles: {a: {profiles: {}}}",
    ],
)
def test_both_refuse_a_mistake(tmp_path, mistake):
    (tmp_path / "matrix.yaml").write_text(text := f"baseline: 2.11.0\ncandidates: 2.12.0\n{mistake}")
    assert not VALIDATOR.is_valid(as_an_editor_reads(text))
    with pytest.raises(InputError):
        load_matrix(tmp_path / "matrix.yaml")
