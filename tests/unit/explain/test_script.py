"""Scripts of the built-in tests. tests/real_wheels runs one; here each is checked without torch."""

import ast
import builtins
import symtable
from collections import Counter

import pytest

from pinbump.explain.script import script_of
from pinbump.jobs.invocation import BUILTIN

CASES = [
    "tosa/test_tosa_imports.py::test_import[quantizer]",
    "export/test_export_executorch.py::test_import[exir]",
    "export/test_export_decompositions.py::test_custom_rule_splits_the_bias_from_linear[non_strict]",
    "aoti/test_aoti_models.py::test_dtype[bfloat16]",
]


def every_case():
    """Each test that takes no parameter, and each that takes a model with every model in its reach."""
    models = [file.read_text("utf-8") for file in BUILTIN.glob("pinbump_suites/models/*.py")]
    for file in sorted(BUILTIN.glob("*/test_*.py")):
        text = file.read_text("utf-8")
        definitions = [
            node for node in ast.parse("\n".join([text, *models])).body if isinstance(node, ast.FunctionDef)
        ]
        names = [node.name for node in definitions if node.returns and ast.unparse(node.returns) == "Example"]
        for test in (node for node in definitions if node.name.startswith("test_")):
            nodeid = f"{file.parent.name}/{file.name}::{test.name}"
            parameters = {argument.arg for argument in test.args.args} - {"observe", "tmp_path"}
            if not parameters:
                yield [nodeid]
            elif parameters == {"model"}:
                yield [f"{nodeid}[{name}]" for name in names]


def global_uses(table):
    used = {each.get_name() for each in table.get_symbols() if each.is_global() and each.is_referenced()}
    return used.union(*map(global_uses, table.get_children()))


@pytest.mark.parametrize("nodeids", [*every_case(), *([case] for case in CASES)], ids=lambda ids: ids[0])
def test_a_script_defines_each_name_that_it_uses_once(nodeids):
    scripts = list(filter(None, (script_of(nodeid, "cu130") for nodeid in nodeids)))
    assert scripts
    for script in scripts:
        assert "pinbump_suites" not in script
        assert script.startswith("from __future__ import annotations")  # a class names itself in its methods
        table = symtable.symtable(script, "repro.py", "exec")
        bound = {each.get_name() for each in table.get_symbols() if each.is_assigned() or each.is_imported()}
        assert global_uses(table) - bound - set(dir(builtins)) == set()
        nodes = ast.parse(script).body
        names = [node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)]
        names += [ast.unparse(node.targets[0]) for node in nodes if isinstance(node, ast.Assign)]
        assert [name for name, times in Counter(names).items() if times > 1] == []


def test_a_script_holds_its_own_model_and_no_other():
    script = script_of("tosa/test_tosa_models.py::test_int[sigmoid_into_bmm]", "cpu")
    assert "class GatedBmm" in script
    assert "class Attention" not in script
    assert "pytest" not in script
    assert script.endswith("test_int(model=sigmoid_into_bmm, observe=lambda name, value: None)\n")


def test_a_case_gets_its_value_and_not_its_id():
    assert "(strict=False, " in script_of(CASES[2], "cpu")


@pytest.mark.parametrize(
    "nodeid",
    ["tosa/test_tosa_models.py::test_int[user_mine]", "tests/test_mine.py::test_a", "../x.py::test_a", ""],
)
def test_the_users_own_tests_and_models_have_none(nodeid):
    assert script_of(nodeid, "cpu") == ""
