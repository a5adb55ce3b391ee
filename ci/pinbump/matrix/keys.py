"""Every key of matrix.yaml. The parser and the JSON Schema both come from these tables. To add a key:

1. Add a `Key(name, form, description, default)` to its table in matrix/keys.py. The forms are in forms.py.
2. Add a field of the same name to `Matrix` (or `Suite`, `Known`, ...) in model/settings.py.
3. Run `pinbump schema > docs/matrix.schema.json`, and describe the key in docs/matrix.md.
"""

from pinbump.matrix import axes, checks, install_steps, locked, suites, values
from pinbump.matrix.forms import (
    BOOLEAN,
    PATH,
    SECONDS,
    TEXT,
    WHOLE_NUMBER,
    WORD,
    Form,
    Key,
    Schema,
    Table,
    choice,
    list_of,
    mapping,
    named_schema,
    object_schema,
    one_or_more,
    record,
)
from pinbump.model.runners import RUNNERS
from pinbump.model.settings import Container, Indexes, Locked, PinPattern, PinSettings, RerunBudget, SetupStep
from pinbump.util.yaml_nodes import Node

COMPANION = Table(
    Key(
        "name",
        TEXT,
        "The package",
        if_missing="a companion needs a `name`, as in {name: torchao, channel: nightly}.",
    ),
    Key("version", axes.VERSION, "Default: the one that fits each cell's torch"),
    Key("channel", axes.CHANNEL, "Default: torch's"),
    Key("wheel", TEXT, "The path or glob of a local wheel"),
    short="name",
)
_COMPANIONS = axes.companion_list(COMPANION)

PIN = Table(
    Key("channel", axes.CHANNEL, "Where torch comes from"),
    Key("torch", axes.VERSION, "A version, a range or latest", aliases=("version",)),
    Key("wheel", TEXT, "In place of torch: the path or glob of a local wheel"),
    Key("python", axes.PYTHON, "Replaces the top-level `python` for this pin"),
    Key("name", axes.LABEL, "Replaces the channel and version in the cell's id"),
    Key("companions", _COMPANIONS, "Replaces the top-level list for this pin"),
    Key("install", list_of(install_steps.STEP_OF_PIN), "Added to the top-level `install`, for this pin"),
    Key("env", values.ENV, "Variables for these cells"),
    short="torch",
)

# Here and in INCLUDE, a later key replaces an earlier one of the same name.
BASELINE = Table(
    *PIN.keys.values(),
    Key("torch", axes.VERSION_OR_REPO, "A version, a range, latest or repo", aliases=("version",)),
    short="torch",
)

EXCLUDE = Table(
    Key(
        "accelerator", one_or_more(axes.ACCELERATOR), "Cells on these accelerators", aliases=("accelerators",)
    ),
    Key("python", one_or_more(axes.PYTHON), "Cells on these Pythons", aliases=("pythons",)),
    Key("os", one_or_more(axes.SYSTEM), "Cells on these systems"),
    Key("channel", one_or_more(axes.CHANNEL), "Candidates of these channels"),
    Key("torch", one_or_more(axes.VERSION), "Candidates with these versions"),
    Key("name", one_or_more(values.LOWER_CASE), "Candidates with these names"),
)

INCLUDE = Table(*PIN.keys.values(), *EXCLUDE.keys.values())

SUITE = Table(
    Key("builtin", Form(Node.boolean, {"const": True}), "This suite is export, aoti or tosa"),
    *(Key(kind, suites.form_of(runner), runner.key) for kind, runner in RUNNERS.items() if runner.is_users),
    Key("junit", suites.JUNIT_PATH, "The file or glob that the command writes"),
    Key("timeout", SECONDS, "For one test, or for the whole command"),
    Key("job_timeout", SECONDS, "For the whole suite"),
    Key("workers", suites.WORKERS, "Processes that run its tests"),
    Key("exclusive", BOOLEAN, "It needs a port, a database or the machine to itself"),
    Key("shards", suites.SHARDS, "GitHub jobs that share its tests"),
    Key("runner", suites.RUNNER, "The labels of its own GitHub runner"),
    Key("env", values.ENV, "Variables for this suite"),
)

LOCKED = Table(
    Key("file", TEXT, "The lock, such as uv.lock", if_missing="`locked` needs a `file`."),
    Key("groups", list_of(TEXT), "Default: those that the lock's own tool installs", aliases=("group",)),
    Key("extras", list_of(TEXT), "The project's extras", aliases=("extra",)),
    short="file",
)

SETUP_STEP = Table(
    Key(
        "command",
        suites.COMMAND,
        "A program and its arguments, run with no shell",
        aliases=("run",),
        if_missing="a `setup` step needs a `command`, as in {command: [bash, build.sh], timeout: 1h}.",
    ),
    Key("timeout", SECONDS, "How long it may take", SetupStep.timeout),
    short="command",
)

INDEXES = Table(
    Key("pytorch", values.INDEX_URL, "The root of a mirror of PyTorch's index"),
    Key("pypi", values.INDEX_URL, "A simple index in place of PyPI"),
    Key("timeout", SECONDS, "How long an index may be silent", Indexes.timeout),
)

KNOWN = Table(
    Key("test", TEXT, "A glob of test names"),
    Key("cause", WORD, "Part of a cause"),
    Key("cell", TEXT, "A glob of cell ids"),
    Key("reason", TEXT, "Why it is accepted, for the report"),
    Key("link", values.LINK, "The bug report", aliases=("url",)),
    Key("expires", values.DATE, "The last day on which it excuses", aliases=("until",)),
)

BLOCKING = Table(
    Key("flaky", BOOLEAN, "A flaky test is a regression", False),
    Key("observations", list_of(TEXT), "Globs of the observations that must not differ", ()),
    Key("checks", checks.ADVISORIES, "Kinds of the checks' findings that are otherwise only listed", ()),
)

RERUN_BUDGET = Table(
    Key("attempts", WHOLE_NUMBER, "The most attempts of one test on one side", RerunBudget.attempts),
    Key("time", SECONDS, "No more repeats of a job's failures start after this long", RerunBudget.time),
)

PIN_PATTERN = Table(
    Key(
        "regex",
        values.PIN_REGEX,
        "Its group `version`, or else its first, is the pin",
        aliases=("pattern",),
        if_missing="a pattern needs a `regex`, as in {regex: 'PT=([0-9.]+)', package: torch}.",
    ),
    Key("package", values.PACKAGE, "The package that it pins", PinPattern.package),
    Key("files", list_of(values.GLOB), "Globs of the files to search", PinPattern.files, aliases=("file",)),
    short="regex",
)

PIN_SETTINGS = Table(
    Key(
        "patterns",
        list_of(record(PinPattern, PIN_PATTERN)),
        "More ways in which a pin is written",
        aliases=("pattern",),
    ),
    Key("ignore", list_of(values.GLOB), "Globs of the files that hold no pin", aliases=("exclude",)),
)

CONTAINER = Table(
    Key("image", TEXT, "The image to pull", if_missing="a container needs an `image`."),
    Key("options", TEXT, "For `docker create`. Default: those that give it the cell's device"),
    short="image",
)

# The top level of the file. A profile takes the same keys.
PROFILE = Table(
    Key(
        "baseline",
        axes.one_pin(BASELINE),
        "Today's pin. `repo` reads it from the repository",
        if_missing="`baseline` is missing. Add a line such as `baseline: {channel: release, torch: 2.11.0}`.",
    ),
    Key(
        "candidates",
        list_of(axes.one_pin(PIN)),
        "The pins that you might move to",
        aliases=("candidate",),
        if_missing="`candidates` is missing. Add a line such as `candidates: [{torch: latest}]`.",
    ),
    Key("accelerators", one_or_more(axes.ACCELERATOR), "Default: cpu", ("cpu",), aliases=("accelerator",)),
    Key("python", one_or_more(axes.PYTHON), "Default: the running interpreter", aliases=("pythons",)),
    Key("os", one_or_more(axes.SYSTEM), "Default: any machine will do", ("",)),
    Key("companions", _COMPANIONS, "Packages of torch's index, matched to torch", ()),
    Key("exclude", list_of(mapping(EXCLUDE)), "Removes the candidate cells that match every key", ()),
    Key("include", list_of(mapping(INCLUDE)), "Adds cells, or gives them variables", ()),
    Key("env", values.ENV, "Variables for every cell"),
    Key("locked", locked.locked_form(LOCKED), "The project's own lock", Locked(), aliases=("lock",)),
    Key("install", list_of(install_steps.STEP), "Arguments of `pip install`, in order. torch stays put", ()),
    Key("setup", list_of(record(SetupStep, SETUP_STEP)), "Commands that follow `install` in each cell", ()),
    Key(
        "suites", suites.suite_list(SUITE), "Default: export and aoti, and tosa when executorch is installed"
    ),
    Key("checks", checks.CHECK_LIST, "Default: api and abi. [] turns them off", checks.check_suites()),
    Key("indexes", record(Indexes, INDEXES), "Mirrors", Indexes()),
    Key("known", list_of(mapping(KNOWN, values.build_known)), "Accepted failures and outages", ()),
    Key("blocking", mapping(BLOCKING), "What blocks a bump beyond new failures"),
    Key("compare", BOOLEAN, "Record the calls into torch, and replay them on the other side", True),
    Key("reruns", WHOLE_NUMBER, "How many failures of one cause are confirmed", 5),
    Key("rerun_budget", record(RerunBudget, RERUN_BUDGET), "Limits on repeating a failure", RerunBudget()),
    Key("tier", choice(("default", "full")), "How much of the built-in suites runs", "default"),
    Key("models", list_of(TEXT), "Files of your own models, for the built-in suites", ()),
    Key("shims", list_of(TEXT), "Libraries or sources that hold your runtime's AOTInductor shims", ()),
    Key(
        "checkout",
        choice(("auto", "copy", "shared")),
        "`copy` uses plain copies and no mounts. `shared` runs suites in the checkout itself",
        "auto",
    ),
    Key("share", list_of(PATH), "Files and folders that cells use in place, and may change", ()),
    Key("pins", record(PinSettings, PIN_SETTINGS), "How `pinbump pins` reads the repository", PinSettings()),
    Key("sync", list_of(suites.COMMAND), "Commands whose edits join a bump before it is tested", ()),
    Key("after_bump", list_of(suites.COMMAND), "Commands that follow `pinbump bump --write`", ()),
    Key("runners", values.RUNNERS, "GitHub runner labels, by accelerator, OS or cell id", ()),
    Key("containers", values.by_cell(record(Container, CONTAINER)), "For GitHub jobs, keyed as runners", ()),
)

_PROFILE_SCHEMA = object_schema({name: {"$ref": f"#/properties/{name}"} for name in PROFILE.keys})

DOCUMENT = Table(
    *PROFILE.keys.values(),
    Key(
        "profiles",
        Form(Node.entries, named_schema(_PROFILE_SCHEMA)),
        "Each replaces the top-level keys that it names",
    ),
)


def matrix_schema() -> Schema:
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "pinbump's matrix.yaml",
        **DOCUMENT.schema,
    }
