"""The baseline pin: written in the matrix, or read from the repository so that it is not one more copy."""

from collections.abc import Callable
from dataclasses import replace

from pinbump.matrix import axes
from pinbump.model.cells import LATEST, Companion, Pin
from pinbump.pins import Survey
from pinbump.util.errors import InputError
from pinbump.util.yaml_nodes import Node

_FROM_REPOSITORY = "repo"


def read_baseline(
    node: Node, fields: dict[str, Node], companions: tuple[Companion, ...], survey: Callable[[], Survey]
) -> Pin:
    if "torch" not in fields or fields["torch"].text().lower() != _FROM_REPOSITORY:
        return axes.read_pin(node, fields, companions)
    if "companions" in fields:
        companions = axes.read_companions(fields["companions"])
    try:
        found = survey()
        torch = found.current("torch")
        companions = tuple(_as_pinned(companion, found) for companion in companions)
    except InputError as error:
        raise node.error(str(error)) from None
    if not torch:
        raise node.error("the repository pins no exact torch. See `pinbump pins`, or write the version here.")
    version = axes.normal_version(torch[0])
    channel = axes.read_channel(fields["channel"]) if "channel" in fields else torch[1]
    return Pin(axes.read_label(fields, axes.pin_label(channel, version)), channel, version, "", companions)


def _as_pinned(companion: Companion, survey: Survey) -> Companion:
    pinned = survey.current(companion.name) if companion.version == LATEST and not companion.wheel else None
    return replace(companion, version=axes.normal_version(pinned[0])) if pinned else companion
