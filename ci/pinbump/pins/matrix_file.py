"""The mentions in a pinbump matrix: its top-level baseline, and nothing else."""

import re
from dataclasses import replace

from pinbump.model.cells import CHANNEL_ALIASES, CHANNELS
from pinbump.pins.mentions import Mention
from pinbump.pins.names import package_named
from pinbump.pins.reader import make_mention, read_mentions
from pinbump.pins.surroundings import Surroundings
from pinbump.pins.syntaxes import VALUE
from pinbump.pins.text_file import TextFile
from pinbump.util.yaml_nodes import Node, parse_document


def is_matrix(source: TextFile) -> bool:
    def has(key: str) -> bool:
        return bool(re.search(rf"""(?im)^["']?{key}["']? *:""", source.view))

    name = source.file.rpartition("/")[2]
    if not name.endswith((".yaml", ".yml")) or Surroundings(source).is_test_data:
        return False
    return has("baseline") and (name == "matrix.yaml" or has("candidates?"))


def read_baseline(source: TextFile) -> list[Mention]:
    """Raises InputError if the file is not valid YAML or names no known channel."""
    baseline = _keys(parse_document(source.view.encode(errors="replace"), source.file)).get("baseline")
    if baseline is None:
        return []
    fields = _keys(baseline)
    version = _version(source, "torch", fields.get("torch", baseline))
    mentions = [version] if version else []
    # Beside `latest` or a range, the channel says what to compare with, not where the pin is.
    follows_repo = "torch" in fields and str(fields["torch"].raw.value).lower() == "repo"
    if "channel" in fields and (version or follows_repo):
        mentions += _channel(source, fields["channel"])
    elif version and fields:
        mentions += _missing_channel(source, baseline, version)
    for companion in fields["companions"].items() if "companions" in fields else ():
        mentions += _companion(source, companion)
    return [replace(mention, is_baseline=True) for mention in mentions]


def _keys(node: Node) -> dict[str, Node]:
    return {key.lower(): value for key, value in node.entries().items()} if node.is_mapping else {}


def _span(source: TextFile, node: Node) -> tuple[int, int] | None:
    """Where a scalar's own characters are, without its quotes or anchor."""
    if node.is_mapping or node.is_list or node.is_empty:
        return None
    start = source.view.rfind(node.text(), node.raw.start_mark.index, node.raw.end_mark.index)
    return (start, start + len(node.text())) if start >= 0 else None


def _version(source: TextFile, package: str, node: Node) -> Mention | None:
    if not (span := _span(source, node)):
        return None
    start = span[1] - len(node.text().lstrip("=vV "))
    return (
        make_mention(source, package, (start, span[1]))
        if VALUE.fullmatch(source.view, start, span[1])
        else None
    )


def _channel(source: TextFile, node: Node) -> list[Mention]:
    channel, span = node.choice(CHANNELS, CHANNEL_ALIASES), _span(source, node)
    mention = make_mention(source, "torch", span, "channel") if span else None
    return [replace(mention, value=channel)] if mention else []


def _missing_channel(source: TextFile, baseline: Node, version: Mention) -> list[Mention]:
    """The place where `channel` goes if a bump needs one that the version does not imply."""
    first_key = baseline.raw.value[0][0].start_mark
    line_end = "\r\n" if "\r\n" in source.text else "\n"
    separator = ", " if getattr(baseline.raw, "flow_style", False) else line_end + " " * first_key.column
    mention = make_mention(source, "torch", (first_key.index, first_key.index), "channel")
    implied = "nightly" if version.is_nightly else "release"
    return (
        [replace(mention, value=implied, spelling=f"channel: {{}}{separator}", note="implied")]
        if mention
        else []
    )


def _companion(source: TextFile, node: Node) -> list[Mention]:
    fields = _keys(node)
    if "name" in fields and "version" in fields:
        package = package_named(fields["name"].text())
        mention = _version(source, package, fields["version"]) if package else None
        return [mention] if mention else []
    span = _span(source, fields.get("name", node))
    return (
        [mention for mention in read_mentions(source) if span[0] <= mention.start < span[1]] if span else []
    )
