"""The commands that find a pin and move it."""

from pathlib import Path

from pinbump.arguments import options


def add_commands(add: options.AddCommand) -> None:
    pins = add("pins", "list every torch pin in a repository, and their drift", options.json_option)
    pins.add_argument("folder", nargs="?", type=Path, default=Path(), metavar="DIR")
