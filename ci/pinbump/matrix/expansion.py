"""Expanding pins and axes into cells, after `exclude` and `include`."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from pinbump.matrix import axes, keys
from pinbump.matrix.forms import Fields
from pinbump.model.cells import LATEST, Cell, Companion, Pin, Target, paired
from pinbump.pins import Survey
from pinbump.util.errors import InputError
from pinbump.util.platforms import is_possible, running_python
from pinbump.util.yaml_nodes import Node

CELL_LIMIT = 2000
# The top-level keys that become cells. Every other one is a field of Matrix.
CELL_KEYS = (
    "baseline",
    "candidates",
    "accelerators",
    "python",
    "os",
    "companions",
    "exclude",
    "include",
    "env",
)
_AXES = Target._fields

_Choices = dict[str, tuple[str, ...]]


@dataclass(frozen=True)
class _Filter:
    """An entry of `exclude` or `include`: for each key it names, the values it takes."""

    values: _Choices

    @classmethod
    def of(cls, fields: Fields) -> "_Filter":
        return cls({key: fields[key] for key in keys.EXCLUDE.keys if key in fields})

    def takes_pin(self, pin: Pin) -> bool:
        return (
            self._takes("channel", pin.channel) and self._takes("name", pin.label) and self._takes_torch(pin)
        )

    def _takes_torch(self, pin: Pin) -> bool:
        if "torch" not in self.values:
            return True
        if pin.wheel:
            return False
        exact = axes.exact_version(pin.torch)
        if exact:
            return exact in map(axes.exact_version, self.values["torch"])
        return pin.torch in self.values["torch"]

    def takes_target(self, target: Target) -> bool:
        return all(self._takes(axis, value) for axis, value in zip(_AXES, target, strict=True))

    def _takes(self, key: str, value: str) -> bool:
        return key not in self.values or value in self.values[key]


def _without_python(nodes: dict[str, Node]) -> dict[str, Node]:
    """In `include`, `python` is a list of values for that axis, and not the pin's own."""
    return {key: node for key, node in nodes.items() if key != "python"}


def _targets(values: _Choices) -> Iterator[Target]:
    for accelerator, python, system in itertools.product(*(values[axis] for axis in _AXES)):
        if not system or is_possible(accelerator, system):
            yield Target(accelerator, python, system)


@dataclass
class Expansion:
    """The cells of one profile, built up entry by entry."""

    baseline: Pin
    companions: tuple[Companion, ...]
    axis_values: _Choices
    pins: dict[str, Pin] = field(default_factory=dict)
    candidates: dict[tuple[str, Target], None] = field(default_factory=dict)
    env_rules: list[tuple[Callable[[Cell], bool], dict[str, str]]] = field(default_factory=list)
    used_excludes: set[int] = field(default_factory=set)

    def add_pin(self, fields: Fields) -> Pin:
        pin = axes.build_pin(fields, self.companions)
        if self.pins.setdefault(pin.label, pin) != pin:
            raise fields.node.error(
                f"two candidates would share the id `{pin.label}`. Give one of them a `name`."
            )
        return pin

    def add_cells(self, node: Node, pin: Pin, values: _Choices) -> None:
        for target in _targets(values):
            self.candidates[pin.label, target] = None
            if len(self.candidates) > CELL_LIMIT:
                raise node.error(f"the matrix has more than {CELL_LIMIT} cells. Split it into profiles.")

    def add_candidate(self, fields: Fields) -> None:
        node, listed = fields.node, len(self.pins)
        pin = self.add_pin(fields)
        if len(self.pins) == listed:
            raise node.error(f"the candidate `{pin.label}` is listed twice. Keep one, or give one a `name`.")
        self.add_cells(node, pin, self.axis_values)
        self.env_rules.append((lambda c: c.role == "candidate" and c.pin == pin, fields.get("env", {})))

    def exclude(self, fields: Fields) -> None:
        node, rule = fields.node, _Filter.of(fields)
        if not rule.values:
            raise node.error(
                "this `exclude` entry names nothing. Name a channel, torch, accelerator, python or os."
            )
        for label, target in list(self.candidates):
            if rule.takes_pin(self.pins[label]) and rule.takes_target(target):
                del self.candidates[label, target]
                self.used_excludes.add(id(node.raw))
        # An entry that an earlier one overlaps is redundant, not wrong.
        if any(map(rule.takes_pin, self.pins.values())) and any(
            map(rule.takes_target, _targets(self.axis_values))
        ):
            self.used_excludes.add(id(node.raw))

    def include(self, fields: Fields) -> None:
        node, rule = fields.node, _Filter.of(fields)
        pins = []
        if not any(key in fields for key in ("wheel", "companions", "install")):
            pins = [pin for pin in self.pins.values() if rule.takes_pin(pin)]
        if not pins:
            if "torch" not in fields and "wheel" not in fields:
                raise node.error("this `include` entry matches no candidate. Give it a `torch` to add one.")
            pins = [self.add_pin(keys.PIN.read_nodes(node, _without_python(fields.nodes)))]
        values = self.axis_values | rule.values
        if not any(_targets(values)):
            raise node.error("PyTorch builds no wheels for that accelerator on that OS. Change one of them.")
        for pin in pins:
            self.add_cells(node, pin, values)
        names_pin = any(key in fields for key in ("channel", "torch", "name", "wheel"))

        def applies(cell: Cell) -> bool:
            chosen = not names_pin or (cell.role == "candidate" and cell.pin in pins)
            return chosen and rule.takes_target(cell.target)

        self.env_rules.append((applies, fields.get("env", {})))

    def cells(self) -> tuple[Cell, ...]:
        groups: dict[str, dict[str, Cell]] = {}
        taken: set[str] = set()
        for label, target in self.candidates:
            baseline, candidate = paired(self.baseline, self.pins[label], target)
            if candidate.id not in taken:  # with a Python of its own, it is the same for each of the matrix's
                taken.add(candidate.id)
                groups.setdefault(baseline.id, {baseline.id: baseline})[candidate.id] = candidate
        return tuple(cell for group in groups.values() for cell in group.values())

    def env_of(self, cell: Cell) -> dict[str, str]:
        return {
            name: value for applies, env in self.env_rules if applies(cell) for name, value in env.items()
        }


def _build_baseline(fields: Fields, companions: tuple[Companion, ...], survey: Callable[[], Survey]) -> Pin:
    """`repo` reads the pin from the repository, so that the matrix is not one more copy of it."""
    if fields.get("torch", "") != axes.FROM_REPOSITORY:
        return axes.build_pin(fields, companions)
    try:
        found = survey()
        torch = found.current_or_range("torch")
        companions = tuple(_as_pinned(each, found) for each in fields.get("companions", companions))
    except InputError as error:
        raise fields.node.error(str(error)) from None
    if not torch:
        raise fields.node.error(
            "the repository pins no exact torch. See `pinbump pins`, or write the version here."
        )
    version, channel = torch
    values = {"channel": channel, **fields.without("companions"), "torch": axes.normal_version(version)}
    return axes.build_pin(replace(fields, values=values), companions)


def _as_pinned(companion: Companion, survey: Survey) -> Companion:
    if companion.version != LATEST or companion.wheel:
        return companion
    pinned = survey.current(companion.name)
    return replace(companion, version=axes.normal_version(pinned[0])) if pinned else companion


def expand(top: Fields, survey: Callable[[], Survey]) -> Expansion:
    values = {
        "accelerator": top["accelerators"],
        "python": top.get("python", (running_python(),)),
        "os": top["os"],
    }
    baseline = _build_baseline(top["baseline"], top["companions"], survey)
    expansion = Expansion(baseline, top["companions"], values)
    expansion.env_rules += [
        (lambda cell: True, top.get("env", {})),
        (lambda cell: cell.role == "baseline", top["baseline"].get("env", {})),
    ]
    for fields in top["candidates"]:
        expansion.add_candidate(fields)
    for fields in top["exclude"]:
        expansion.exclude(fields)
    for fields in top["include"]:
        expansion.include(fields)
    if not expansion.candidates:
        raise top.nodes["candidates"].error(
            "no candidate cell is left. List a candidate, on an accelerator and OS that go together "
            "and that `exclude` leaves in."
        )
    return expansion
