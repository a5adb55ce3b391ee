"""Starts the recorder once a process has imported torch."""

from __future__ import annotations

import os

from pinbump_start import after_import


def start(folder: str) -> None:
    project = os.environ["PINBUMP_CALLS_PROJECT"]

    def record(torch: object) -> None:
        try:
            from pinbump_calls.recorder import Recorder

            Recorder(folder, project).start()
        except Exception as error:
            import json

            with open(f"{folder}/{os.getpid()}.jsonl", "a", encoding="utf-8") as file:  # noqa: PTH123
                print(json.dumps({"failed_to_start": repr(error)}), file=file)

    after_import("torch", record)
