"""What runs in a cell must work on Python 3.8. ruff holds its syntax to that, but not its library calls."""

import ast

import pytest

from pinbump.environment.built import IN_CELL

NEWER = {"removeprefix", "removesuffix", "is_relative_to", "pairwise", "with_stem", "stdlib_module_names"}
# ExecuTorch, which the tosa suite needs, has no wheel for so old a Python.
FILES = [file for file in sorted(IN_CELL.rglob("*.py")) if "tosa" not in file.name]


def newer_uses(tree):
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr=name) if name in NEWER:
                yield name
            case ast.Attribute(ast.Name("functools"), "cache") | ast.Attribute(ast.Name("ast"), "unparse"):
                yield node.attr
            case ast.ImportFrom("functools", names) if "cache" in [each.name for each in names]:
                yield "cache"
            case ast.Call(ast.Name("zip"), _, [_, *_]):
                yield "zip(strict=)"
            case ast.BinOp(ast.Dict(), ast.BitOr(), _) | ast.BinOp(_, ast.BitOr(), ast.Dict()):
                yield "dict | dict"


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_nothing_newer_than_python_3_8_is_used(file):
    assert list(newer_uses(ast.parse(file.read_bytes()))) == []
