"""Why a bump does not rewrite a mention, for those that its user should still look at."""

from packaging.version import Version

from pinbump.pins.mentions import Mention, agree
from pinbump.pins.ranges import excludes
from pinbump.pins.survey import Survey


def why_not_live(mention: Mention, survey: Survey, today: set[str], target: Version, channel: str) -> str:
    """For a mention of a package that moves. Empty if the bump makes no difference to it."""
    is_behind = bool(mention.version) and not agree(mention.version, str(target))
    names_old_pin = is_behind and any(agree(mention.version, version) for version in today)
    match mention.role:
        case "lock" if names_old_pin and mention.is_set_apart:
            return f"this lock holds the old pin, and is set apart: {mention.note}"
        case "lock" if is_behind and not mention.is_set_apart:
            return "a lock file: regenerate it"
        case "bound" if excludes(mention.value, str(target)) and mention.is_set_apart:
            return f"{mention.package}{mention.value} is set apart: {mention.note}"
        case "bound" if excludes(mention.value, str(target)):
            return f"{mention.package}{mention.value} excludes {target}: widen it"
        case "comment" if names_old_pin:
            return f"a comment names the old pin, {mention.value}"
        case "prose" if names_old_pin:
            return f"the text names the old pin, {mention.value}"
        case "variant" if names_old_pin:
            return f"{mention.value} is the old pin, but here it is set apart: {mention.note}"
        case "unused" if mention.kind == "date" and target.is_devrelease:
            return "no version appends this date, so the nightly's is written into the version itself"
        case "unused" if mention.kind == "index" and _leaves_channel(survey, mention.value, channel):
            return f"this index is the {mention.value} channel, but {mention.note}"
    return ""


def loses_index(companion: Mention, survey: Survey, channel: str) -> bool:
    """Whether a companion shares an index with torch that moves to or from nightly without it."""
    owners = set()
    for mention in survey.mentions:
        if mention.kind == "index" and mention.live and mention.file == companion.file:
            owners.add(mention.package)
    if "torch" not in owners or companion.package in owners:
        return False
    was_nightly = survey.is_on_nightly
    switches = was_nightly != (channel == "nightly")
    return switches and companion.is_nightly == was_nightly


def _leaves_channel(survey: Survey, old: str, new: str) -> bool:
    """Whether the bump moves torch's own indexes off the `old` channel."""
    used = {mention.value for mention in survey.live("torch") if mention.kind == "index"}
    if not used:
        used = {"nightly"} if survey.is_on_nightly else {"release", "test"}
    return old in used and old != new.replace("pypi", "release")
