"""matrix.yaml as a JSON Schema, for editors. The parser does not use it; a test holds the two in step."""

from typing import Any

from pinbump.matrix import axes
from pinbump.model.cells import CHANNEL_ALIASES, CHANNELS
from pinbump.model.settings import BUILTIN_SUITES
from pinbump.util.platforms import SYSTEMS

Schema = dict[str, Any]

_TEXT: Schema = {"type": "string", "minLength": 1}
# An editor takes an unquoted 2.10 or 1 for a number. pinbump reads it as it was typed.
_WORD: Schema = {"type": ["string", "number", "boolean"]}
_VERSION: Schema = {"type": ["string", "number"], "examples": ["latest", "2.12.0", ">=2.12,<2.14"]}
_SECONDS: Schema = {"type": ["number", "string"], "exclusiveMinimum": 0, "pattern": r"^[\d.]+ ?[smh]?$"}
_WHOLE: Schema = {"type": "integer", "minimum": 0}
_CHANNEL: Schema = {"enum": [*CHANNELS, *CHANNEL_ALIASES]}
_SYSTEM: Schema = {"enum": [*SYSTEMS, *axes.SYSTEM_ALIASES]}
_PYTHON: Schema = {"type": ["string", "number"], "examples": ["3.12", "3.13t"]}
_ACCELERATOR: Schema = {
    "type": "string",
    "pattern": r"^(cpu|xpu|cu(da)?[ _-]?\d{2,}\.?\d|rocm[ _-]?\d+(\.\d+)+)$",
    "examples": ["cpu", "cu130", "rocm7.2", "xpu"],
}


def _some(item: Schema) -> Schema:
    """One value stands for a list of one, and nothing for an empty list."""
    return {"anyOf": [{"type": ["array", "null"], "items": item}, item]}


def _named(value: Schema) -> Schema:
    return {"type": ["object", "null"], "additionalProperties": value}


def _object(keys: dict[str, tuple[Schema, str]], *required: str) -> Schema:
    return {
        "type": "object",
        "properties": {key: {"description": says, **schema} for key, (schema, says) in keys.items()},
        "patternProperties": {r"^(x-|\.)": {}},
        "additionalProperties": False,
        **({"required": list(required)} if required else {}),
    }


def _ref(name: str) -> Schema:
    return {"allOf": [{"$ref": f"#/definitions/{name}"}]}


def _pin_keys() -> dict[str, tuple[Schema, str]]:
    return {
        "channel": (_CHANNEL, "Where torch comes from"),
        "torch": (_VERSION, "A version, a range or latest. A baseline may say repo"),
        "wheel": (_TEXT, "In place of torch: the path or glob of a local wheel"),
        "name": (_WORD, "Replaces the channel and version in the cell's id"),
        "companions": (_some(_ref("companion")), "Replaces the top-level list for this pin"),
        "env": (_named(_WORD), "Variables for these cells"),
    }


def _definitions() -> Schema:
    places = {
        "accelerator": (_some(_ACCELERATOR), "Cells on these accelerators"),
        "python": (_some(_PYTHON), "Cells on these Pythons"),
        "os": (_some(_SYSTEM), "Cells on these systems"),
        "channel": (_some(_CHANNEL), "Candidates of these channels"),
        "torch": (_some(_VERSION), "Candidates with these versions"),
        "name": (_some(_WORD), "Candidates with these names"),
    }
    companion = {
        "name": (_TEXT, "The package"),
        "version": (_VERSION, "Default: the one that fits each cell's torch"),
        "channel": (_CHANNEL, "Default: torch's"),
        "wheel": (_TEXT, "The path or glob of a local wheel"),
    }
    suite = {
        "builtin": ({"const": True}, "This suite is export, aoti or tosa"),
        "pytest": (_some(_WORD), "Paths and options for pytest"),
        "command": (_some(_WORD), "A program and its arguments, run with no shell"),
        "junit": (_TEXT, "The file or glob that the command writes"),
        "timeout": (_SECONDS, "For one test, or for the whole command"),
        "job_timeout": (_SECONDS, "For the whole suite"),
        "workers": ({"anyOf": [_WHOLE, {"const": "auto"}]}, "xdist workers"),
        "env": (_named(_WORD), "Variables for this suite"),
    }
    one_kind = {"oneOf": [{"required": [kind]} for kind in ("builtin", "pytest", "command")]}
    known = {
        "test": (_TEXT, "A glob of test names"),
        "cause": (_WORD, "Part of a cause"),
        "cell": (_TEXT, "A glob of cell ids"),
        "link": ({"type": "string", "pattern": "^https?://"}, "The bug report"),
        "expires": ({"type": "string", "pattern": r"^\d{4}-\d\d-\d\d$"}, "The last day on which it excuses"),
        "reason": (_TEXT, "Shown in the report"),
    }
    pattern = {
        "regex": (_TEXT, "Its group `version`, or else its first, is the pin"),
        "package": (_TEXT, "Default: torch"),
        "files": (_some(_TEXT), "Globs of the files to search"),
    }
    return {
        "pin": {"anyOf": [_object(_pin_keys()), _VERSION]},
        "exclude": _object(places),
        "include": _object(_pin_keys() | places),
        "companion": {"anyOf": [_object(companion, "name"), _TEXT]},
        "suite": {"anyOf": [_object(suite) | one_kind, {"const": "builtin"}]},
        "known": _object(known, "link", "expires"),
        "pattern": {"anyOf": [_object(pattern, "regex"), _TEXT]},
    }


def _profile_keys() -> dict[str, tuple[Schema, str]]:
    indexes = {
        "pytorch": (_TEXT, "The root of a mirror of PyTorch's index"),
        "pypi": (_TEXT, "A simple index in place of PyPI"),
        "timeout": (_SECONDS, "How long an index may be silent"),
    }
    blocking = {
        "flaky": ({"type": "boolean"}, "A flaky test is a regression"),
        "observations": (_some(_TEXT), "Globs of the observations that must not differ"),
    }
    pins = {
        "patterns": (_some(_ref("pattern")), "More ways in which a pin is written"),
        "ignore": (_some(_TEXT), "Globs of the files that hold no pin"),
    }
    suites = {"anyOf": [_named(_ref("suite")), _some({"enum": list(BUILTIN_SUITES)})]}
    return {
        "baseline": (_ref("pin"), "Today's pin. `repo` reads it from the repository"),
        "candidates": (_some(_ref("pin")), "The pins that you might move to"),
        "accelerators": (_some(_ACCELERATOR), "Default: cpu"),
        "python": (_some(_PYTHON), "Default: the running interpreter"),
        "os": (_some(_SYSTEM), "Default: any machine will do"),
        "companions": (_some(_ref("companion")), "Packages of torch's index, matched to torch"),
        "exclude": (_some(_ref("exclude")), "Removes the candidate cells that match every key"),
        "include": (_some(_ref("include")), "Adds cells, or gives them variables"),
        "env": (_named(_WORD), "Variables for every cell"),
        "install": (_some(_TEXT), "Arguments of `pip install`, in order. torch stays put"),
        "suites": (suites, "Default: export and aoti, and tosa when executorch is installed"),
        "indexes": (_object(indexes), "Mirrors"),
        "known": (_some(_ref("known")), "Accepted failures and outages"),
        "blocking": (_object(blocking), "What blocks a bump beyond new failures"),
        "reruns": (_WHOLE, "How many failures of one cause are confirmed"),
        "tier": ({"enum": ["default", "full"]}, "How much of the built-in suites runs"),
        "models": (_some(_TEXT), "Files of your own models, for the built-in suites"),
        "shims": (_some(_TEXT), "Libraries or sources that hold your runtime's AOTInductor shims"),
        "checkout": ({"enum": ["auto", "copy", "shared"]}, "Whether cells share the checkout"),
        "pins": (_object(pins), "How `pinbump pins` reads the repository"),
        "after_bump": (_some(_some(_WORD)), "Commands that follow `pinbump bump --write`"),
        "runners": (_named(_some(_TEXT)), "GitHub runner labels, by accelerator, OS or cell id"),
    }


def matrix_schema() -> Schema:
    profiles = {"profiles": (_named(_ref("profile")), "Each replaces the top-level keys that it names")}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "pinbump's matrix.yaml",
        **_object(_profile_keys() | profiles, "baseline", "candidates"),
        "definitions": _definitions() | {"profile": _object(_profile_keys())},
    }
