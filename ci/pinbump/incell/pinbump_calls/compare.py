"""Replays a recording on this torch and on another, and writes down what it finds.

    python -m pinbump_calls.compare ORDERS

ORDERS is a JSON file with `recording` (a folder), `python` and `variables` (the other torch's),
`seconds_to_compile` and `journal`. A line is added to the journal before each call and after it, so if a
call ends this process, another goes on behind that call. With no ORDERS, it is the other torch.
"""

from __future__ import annotations

import functools
import gc
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any


def _start_other(orders: dict[str, Any]) -> subprocess.Popen[bytes]:
    command = [orders["python"], "-m", "pinbump_calls.compare"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=orders["variables"])


def main() -> None:
    gc.disable()  # until `replay.prepare`; collecting takes a fifth of the time to import torch
    if len(sys.argv) == 1:
        from pinbump_calls.replay import serve

        return serve()
    orders = json.loads(Path(sys.argv[1]).read_bytes())
    start = functools.partial(_start_other, orders)
    process = start()  # before the import below, so that both torches load at once
    from pinbump_calls.comparison import compare_all

    compare_all(orders, process, start)
    os._exit(0)  # torch takes a second to shut down


if __name__ == "__main__":
    main()
