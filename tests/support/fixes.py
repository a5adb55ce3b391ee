"""Applying `check --fix` to one file, with no cell."""

from pinbump.checks.fixes import FIXES
from pinbump.checks.fixing import Found, edits_for


def fix(folder, data, name="app.py", rows=FIXES):
    """The file after the fixes of `rows`, as if the check had found each of them on every line."""
    (folder / name).write_bytes(data)
    lines = range(1, data.count(b"\n") + 2)
    methods = {(line, method) for line in lines for method in ("cholesky", "qr")}
    edits = edits_for(folder, {name: Found({line: set(rows) for line in lines}, methods)})
    assert not edits.left_alone
    return edits.rewrites[0].after.data if edits.rewrites else data
