"""Experiments on a failing test, in the cell's own Python. pipeline/experiments.py gives the orders.

What they find goes into the orders' folder, as notes. No file of torch's is changed.
"""

from __future__ import annotations

import json
from pathlib import Path


def start(path: str) -> None:
    from pinbump_trials import forking, restoring, script, watching

    orders = json.loads(Path(path).read_bytes())
    restoring.put_back([orders["changes"][place] for place in orders.get("put_back", ())])
    if "version" in orders:
        restoring.put_back_version(orders["version"])
    if "unloadable" in orders:
        watching.refuse_to_load(orders["unloadable"])
    if orders["task"] == "list":
        watching.list_what_runs(orders)
    elif orders["task"] == "search":
        forking.search_after_import(orders)
    elif orders["task"] == "script":
        watching.on_ending(orders["test"], lambda error: script.note_scripts(orders["folder"], error))
    else:
        watching.note_ending(orders)
