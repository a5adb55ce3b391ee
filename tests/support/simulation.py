"""Seeded projects whose truth is known, for the real pipeline on the fake machine."""

import random
import string
from collections import Counter
from dataclasses import dataclass, field

from pinbump.model.triage import Verdict
from support.fake_machine import ABSENT, SKIP, FakeMachine

STEADY, INTERMITTENT, FLAKY, NOISY, HARMLESS = "steady", "intermittent", "flaky", "noisy", "harmless"

_VARYING = (
    lambda r: f"AssertionError: speedup {r.uniform(0.8, 1.4):.2f}x is too low",
    lambda r: f"AssertionError: speedup {r.uniform(0.9, 1.3):.1f}x is too low",
    lambda r: (
        f"OSError: cannot map model_{''.join(r.choices(string.ascii_lowercase + '0123456789_', k=8))}.pt2"
    ),
    lambda r: (
        f"ValueError: metrics {{'loss': {r.gauss(0.55, 0.05):.4f}, 'step': {r.randrange(90, 140)}}} diverged"
    ),
    lambda r: f"RuntimeError: only {r.randrange(2000, 3000)} tokens fit",
    lambda r: f"RuntimeError: shard {r.choice('abcd')} did not answer in time",
    lambda r: f"RuntimeError: these ranks did not answer: {sorted(r.sample(range(8), r.randint(1, 4)))}",
    lambda r: (
        f"AssertionError: Tensor-likes are not close!\nMismatched elements: {r.randint(1, 30)} / 1000\n"
        f"Greatest absolute difference: {r.lognormvariate(-4, 1):.6f} (up to 1e-05 allowed)"
    ),
)


@dataclass
class Project:
    tests: dict = field(default_factory=dict)
    truth: dict = field(default_factory=dict)  # by a test's name

    def add(self, kind, behaviour, parameter=""):
        number = len(self.tests)
        name = f"test_{number}{parameter}"
        self.tests[f"tests/test_{number // 10}.py::{name}"] = behaviour
        self.truth[f"test_{number}"] = kind


def _steady(project, error, chance):
    project.add(STEADY, lambda call: error if call.new else None)


def _order_dependent(project, error, chance):
    project.add(HARMLESS, lambda call: call.process.update({error: call.new}))
    project.add(STEADY, lambda call: error if call.process.get(error) else None)


def _needs_its_set_up(project, error, chance):
    """On its own it fails on the baseline too."""
    project.add(HARMLESS, lambda call: call.process.update({error: not call.new}))
    project.add(STEADY, lambda call: None if call.process.get(error) else error)


def _leftover(project, error, chance):
    def behaviour(call):
        was_cached = error in call.files
        call.files.add(error)
        return error if call.new and not was_cached else None

    project.add(STEADY, behaviour)


def _twin(project, error, chance):
    kind = chance.choice((STEADY, HARMLESS))
    project.add(
        kind, lambda call: error if call.new and kind == STEADY else None, "[<function f at {address}>]"
    )


def _behind_an_old_failure(project, error, chance):
    varying = chance.choice(_VARYING)
    project.add(STEADY, lambda call: f"{varying(call.random)}\nin {'mm' if call.new else 'conv'} kernel")


def _worse(project, error, chance):
    def behaviour(call):
        accuracy = (0.1012 if call.new else 0.7589) + call.random.uniform(0, 0.001)
        return f"AssertionError: accuracy {accuracy:.4f} is below 0.9"

    project.add(STEADY, behaviour)


def _intermittent(project, error, chance):
    rate = chance.choice((0.3, 0.3, 0.5, 0.8))
    project.add(INTERMITTENT, lambda call: error if call.new and call.random.random() < rate else None)


def _intermittent_in_order(project, error, chance):
    def behaviour(call):
        return error if call.process.get(error) and call.random.random() < 0.3 else None

    project.add(HARMLESS, lambda call: call.process.update({error: call.new}))
    project.add(INTERMITTENT, behaviour)


def _flaky(project, error, chance):
    rate = chance.choice((0.05, 0.1, 0.3))
    project.add(FLAKY, lambda call: error if call.random.random() < rate else None)


def _noisy(project, error, chance):
    varying = chance.choice(_VARYING)
    project.add(NOISY, lambda call: varying(call.random))


def _harmless(project, error, chance):
    ending = chance.choice((None, None, None, SKIP, error))
    project.add(HARMLESS, lambda call: ending)


def _lost(project, error, chance):
    ending = chance.choice((SKIP, ABSENT))
    project.add(STEADY, lambda call: ending if call.new else None)


def _behind_a_retry(project, error, chance):
    """The first call in every process fails, and the runner's own retry passes."""
    project.add(STEADY, lambda call: setattr(call, "retried", error if call.new else ""))


def _flaky_with_a_retry(project, error, chance):
    project.add(FLAKY, lambda call: setattr(call, "retried", error if call.random.random() < 0.1 else ""))


def _swapped_subtests(project, error, chance):
    def behaviour(call):
        call.subtests.update(
            zip(("cpu", "mps")[:: -1 if call.new else 1], ("passed", "skipped"), strict=True)
        )

    project.add(STEADY, behaviour)


def _random_parameter(project, error, chance):
    kind = chance.choice((STEADY, HARMLESS, HARMLESS))
    project.add(kind, lambda call: error if call.new and kind == STEADY else None, "[{random}]")


def _needs_a_file(project, error, chance):
    kind = chance.choice((STEADY, HARMLESS))

    def behaviour(call):
        if error not in call.files:
            return "FileNotFoundError: model.pt"
        return error if call.new and kind == STEADY else None

    project.add(HARMLESS, lambda call: call.files.add(error))
    project.add(kind, behaviour)


DETERMINED = (_steady, _order_dependent, _needs_its_set_up, _leftover, _twin, _lost, *[_harmless] * 12)
EVERY_KIND = (
    *(_steady, _order_dependent, _needs_its_set_up, _leftover, _twin, _behind_an_old_failure, _worse),
    *[_intermittent] * 3,
    _intermittent_in_order,
    *(_behind_a_retry, _flaky_with_a_retry, _swapped_subtests, _random_parameter, _needs_a_file),
    *[_flaky] * 8,
    *[_noisy] * 3,
    *[_harmless] * 4,
)


def generate(seed, size, kinds=EVERY_KIND):
    chance, project = random.Random(seed), Project()
    while len(project.tests) < size:
        chance.choice(kinds)(project, f"RuntimeError: no kernel for op{len(project.tests)}", chance)
    return project


def simulate(root, seed, size, seconds=0.01, shards=0):
    """Counts by kind: its tests, those that failed at first on the candidate, and those that block."""
    project = generate(seed, size)
    counts = Counter((kind, "all") for kind in project.truth.values())
    for shard in [(index + 1, shards) for index in range(shards)] or [None]:
        machine = FakeMachine(root, {"unit": project.tests}, seed, seconds=seconds)
        for test in machine.triage(f"out{shard and shard[0]}", fresh=True, shard=shard).tests:
            kind = project.truth[test.name.partition("[")[0]]
            counts[kind, "failed"] += test.category.value != "fixed"
            counts[kind, "blocked"] += test.category.effect is not Verdict.PASS
    return counts
