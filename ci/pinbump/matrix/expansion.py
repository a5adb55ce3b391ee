"""Expanding pins and axes into cells, after `exclude` and `include`."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from pinbump.matrix import axes
from pinbump.matrix.baseline import read_baseline
from pinbump.model.cells import Cell, Companion, Pin, Target, cell_id
from pinbump.pins import Survey
from pinbump.util.platforms import is_possible, running_python
from pinbump.util.yaml_nodes import Node

CELL_LIMIT = 2000
AXIS_ALIASES = {"accelerators": "accelerator", "pythons": "python"}
_AXES: dict[str, Callable[[Node], str]] = {
    "accelerator": axes.read_accelerator,
    "python": axes.read_python,
    "os": axes.read_system,
}
_PIN_FILTERS: dict[str, Callable[[Node], str]] = {
    "channel": axes.read_channel,
    "torch": axes.read_version,
    "name": lambda node: node.text().lower(),
}


@dataclass(frozen=True)
class _Filter:
    """An entry of `exclude` or `include`: for each key it names, the values it takes."""

    values: dict[str, list[str]]

    @classmethod
    def read(cls, fields: dict[str, Node]) -> "_Filter":
        readers = _AXES | _PIN_FILTERS
        return cls({key: _values(fields[key], read) for key, read in readers.items() if key in fields})

    def takes_pin(self, pin: Pin) -> bool:
        exact = axes.exact_version(pin.torch)
        same_version = (
            v == pin.torch or (exact and exact == axes.exact_version(v)) for v in self._of("torch")
        )
        return (
            pin.channel in self._of("channel", pin.channel)
            and pin.label in self._of("name", pin.label)
            and ("torch" not in self.values or (not pin.wheel and any(same_version)))
        )

    def takes_target(self, target: Target) -> bool:
        return all(value in self._of(axis, value) for axis, value in zip(_AXES, target, strict=True))

    def _of(self, key: str, default: str = "") -> list[str]:
        return self.values.get(key, [default])


def _values(node: Node, read: Callable[[Node], str]) -> list[str]:
    if not (values := list(dict.fromkeys(map(read, node.items())))):
        raise node.error(f"{node.name} is empty. Give it a value or remove it.")
    return values


def _targets(values: dict[str, list[str]]) -> Iterator[Target]:
    for accelerator, python, system in itertools.product(*(values[axis] for axis in _AXES)):
        if not system or is_possible(accelerator, system):
            yield Target(accelerator, python, system)


@dataclass
class Expansion:
    """The cells of one profile, built up entry by entry."""

    baseline: Pin
    companions: tuple[Companion, ...]
    axis_values: dict[str, list[str]]
    pins: dict[str, Pin] = field(default_factory=dict)
    candidates: dict[tuple[str, Target], None] = field(default_factory=dict)
    env_rules: list[tuple[Callable[[Cell], bool], dict[str, str]]] = field(default_factory=list)
    used_excludes: set[int] = field(default_factory=set)

    def add_pin(self, node: Node, fields: dict[str, Node]) -> Pin:
        pin = axes.read_pin(node, fields, self.companions)
        if self.pins.setdefault(pin.label, pin) != pin:
            raise node.error(f"two candidates would share the id `{pin.label}`. Give one of them a `name`.")
        return pin

    def add_cells(self, node: Node, pin: Pin, values: dict[str, list[str]]) -> None:
        for target in _targets(values):
            self.candidates[pin.label, target] = None
            if len(self.candidates) > CELL_LIMIT:
                raise node.error(f"the matrix has more than {CELL_LIMIT} cells. Split it into profiles.")

    def add_candidate(self, node: Node) -> None:
        fields, listed = pin_fields(node), len(self.pins)
        pin = self.add_pin(node, fields)
        if len(self.pins) == listed:
            raise node.error(f"the candidate `{pin.label}` is listed twice. Keep one, or give one a `name`.")
        self.add_cells(node, pin, self.axis_values)
        self.env_rules.append(
            (lambda c: c.role == "candidate" and c.pin == pin, axes.read_env(fields.get("env")))
        )

    def exclude(self, node: Node) -> None:
        rule = _Filter.read(node.fields((*_AXES, *_PIN_FILTERS), AXIS_ALIASES))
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

    def include(self, node: Node) -> None:
        fields = node.fields((*_AXES, *axes.PIN_KEYS), AXIS_ALIASES)
        rule = _Filter.read(fields)
        pins = (
            []
            if "wheel" in fields or "companions" in fields
            else list(filter(rule.takes_pin, self.pins.values()))
        )
        if not pins and not fields.keys() & {"torch", "wheel"}:
            raise node.error("this `include` entry matches no candidate. Give it a `torch` to add one.")
        pins = pins or [self.add_pin(node, fields)]
        values = self.axis_values | rule.values
        if not any(_targets(values)):
            raise node.error("PyTorch builds no wheels for that accelerator on that OS. Change one of them.")
        for pin in pins:
            self.add_cells(node, pin, values)
        names_pin = bool(fields.keys() & {*_PIN_FILTERS, "wheel"})

        def applies(cell: Cell) -> bool:
            chosen = not names_pin or (cell.role == "candidate" and cell.pin in pins)
            return chosen and rule.takes_target(cell.target)

        self.env_rules.append((applies, axes.read_env(fields.get("env"))))

    def cells(self) -> tuple[Cell, ...]:
        by_target: dict[Target, list[Cell]] = {}
        for label, target in self.candidates:
            baseline = Cell(
                cell_id(f"baseline-{self.baseline.label}", target), "baseline", self.baseline, *target
            )
            candidate = Cell(cell_id(label, target), "candidate", self.pins[label], *target, baseline.id)
            by_target.setdefault(target, [baseline]).append(candidate)
        return tuple(itertools.chain.from_iterable(by_target.values()))

    def env_of(self, cell: Cell) -> dict[str, str]:
        return {
            name: value for applies, env in self.env_rules if applies(cell) for name, value in env.items()
        }


def pin_fields(node: Node) -> dict[str, Node]:
    """A bare version stands for {torch: version}."""
    if node.is_list:
        raise node.error(f"{node.name} is one pin, such as {{channel: release, torch: 2.11.0}}, not a list.")
    return node.fields(axes.PIN_KEYS, {"version": "torch"}) if node.is_mapping else {"torch": node}


def expand(top: dict[str, Node], survey: Callable[[], Survey]) -> Expansion:
    companions = axes.read_companions(top["companions"]) if "companions" in top else ()
    defaults = {"accelerator": ["cpu"], "python": [running_python()], "os": [""]}
    given = {"accelerator": top.get("accelerators"), "python": top.get("python"), "os": top.get("os")}
    values = defaults | {axis: _values(node, _AXES[axis]) for axis, node in given.items() if node}
    baseline_fields = pin_fields(top["baseline"])
    baseline = read_baseline(top["baseline"], baseline_fields, companions, survey)
    expansion = Expansion(baseline, companions, values)
    expansion.env_rules += [
        (lambda cell: True, axes.read_env(top.get("env"))),
        (lambda cell: cell.role == "baseline", axes.read_env(baseline_fields.get("env"))),
    ]
    stages = {
        "candidates": expansion.add_candidate,
        "exclude": expansion.exclude,
        "include": expansion.include,
    }
    for key, apply in stages.items():
        for node in top[key].items() if key in top else ():
            apply(node)
    if not expansion.candidates:
        raise top["candidates"].error(
            "no candidate cell is left. List a candidate, on an accelerator and OS that go together "
            "and that `exclude` leaves in."
        )
    return expansion
