"""What two runs of one test may differ in, in its name: an address, a temporary path, the torch version."""

from pinbump.causes.versions import without_torch_version

# mypy knows that module by the name which it has in a cell.
from pinbump.incell.pinbump_ids import steady  # type: ignore[import-not-found]


def steady_name(name: str, torch_version: str = "") -> str:
    """The name as a cell compares it, and without the version of torch, which differs between cells."""
    return name and without_torch_version(steady(name), torch_version)
