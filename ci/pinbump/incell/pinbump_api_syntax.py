"""Runs inside a cell whose Python is newer than pinbump's. It turns source into a syntax tree, as JSON."""

import ast
import json
import sys


def _plain(value: object) -> object:
    if isinstance(value, ast.AST):
        return {"node": type(value).__name__, **vars(value)}
    return {"node": "Load"}  # for bytes, a complex number or `...`, whose values are of no interest


if __name__ == "__main__":
    json.dump(ast.parse(sys.stdin.buffer.read()), sys.stdout, default=_plain)
