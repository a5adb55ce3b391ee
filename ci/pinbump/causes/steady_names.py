"""What two runs of one test may differ in, in its name: an address, a temporary path, the torch version."""

import re

from pinbump.causes.versions import without_torch_version

_ADDRESS = re.compile(r"(?<=at[ _])0x[0-9a-fA-F]{5,16}\b|\b0x[0-9a-fA-F]{12}\b|(?<=id=')\d{9,20}(?='>)")
_TEMPORARY_FOLDER = re.compile(
    r"pytest-of-[^/\\]{1,99}[/\\]+pytest-\d+(?:[/\\]+popen-gw\d+)?"
    # tempfile and mktemp end a name with 8 or 10 random characters, before any suffix.
    r"|(?<![A-Za-z0-9])tmp(?:[a-z0-9_]{8}|\.[A-Za-z0-9]{10})(?![A-Za-z0-9])"
)
# The same with a prefix of the caller's, directly in the system's temporary folder.
_IN_TEMPORARY_ROOT = re.compile(r"((?:/tmp|/T|[/\\]Temp)[/\\]+[\w.-]{1,99}?[-_])[a-z0-9_]{8}(?![\w-])")


def steady_name(name: str, torch_version: str = "") -> str:
    """The name without those parts. Unlike a cause it keeps every other number: they tell tests apart."""
    if not name:
        return name
    name = _TEMPORARY_FOLDER.sub("<tmp>", _ADDRESS.sub("<address>", name))
    name = _IN_TEMPORARY_ROOT.sub(r"\1<tmp>", name)
    return without_torch_version(name, torch_version)
