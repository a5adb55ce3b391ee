"""The phrases that explain a failure, for every report format."""

import re
from collections.abc import Iterable, Iterator

from pinbump.model.explanation import Caller, Explanation, Suspect
from pinbump.model.triage import Group
from pinbump.util.text import count

# A stored result may come from anywhere, so a report links only to what pinbump itself would have made.
_PYTORCH_LINK = re.compile(
    r"https://github\.com/pytorch/pytorch/(?:blob|compare)/(?!.*\.\./)[\w./%#-]+", re.A
)


def is_pytorch_link(address: str) -> bool:
    return bool(_PYTORCH_LINK.fullmatch(address))


def place_of(frame: Caller | Suspect) -> str:
    return f"{frame.file}:{frame.line}"


def other_callers(found: Explanation) -> list[Caller]:
    return [caller for caller in found.callers if caller != found.origin]


def no_suspect_words(found: Explanation) -> str:
    """Why torch's change is not named. Nothing if it is, or if nobody looked."""
    sides = found.comparison
    if found.suspects or not sides:
        return ""
    if not sides.frames:
        return "Nothing on the traceback changed in torch: it has no frame in torch's Python code."
    if sides.uncompared == sides.frames:
        return "The two torches were not compared: their source could not be read on both sides."
    if sides.uncompared:
        compared = count(sides.frames - sides.uncompared, "frame")
        return f"Nothing changed in {compared} of torch, but {sides.uncompared} more could not be compared."
    return f"Nothing on the traceback changed in torch ({count(sides.frames, 'frame')} compared)."


def with_repeats(groups: Iterable[Group]) -> Iterator[tuple[Group, bool]]:
    """Each cause, and whether the one before it has just shown the same change of torch's."""
    shown = None
    for group in groups:
        change = [(each.file, each.function, each.diff) for each in group.suspects[:1]]
        yield group, bool(change) and change == shown
        shown = change
