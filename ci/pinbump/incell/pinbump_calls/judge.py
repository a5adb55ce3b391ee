"""Decides whether two torches' results for one call differ, and in what way."""

from __future__ import annotations

import contextlib
import functools
import math
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from pinbump_calls import replay
from pinbump_calls.calls import Call, is_training
from pinbump_calls.replay import NEXT_DRAW, Failed, OtherTorch, Result

EQUAL, ROUNDING, UNSTEADY, NOT_UNIQUE = "equal", "rounding", "unsteady", "not_unique"
VALUE, GRADIENT, TYPE, RANDOM = KINDS = "value", "gradient", "type", "random"

# How far a result may move, in epsilons of its dtype at the size of its largest value. Sums of 16-bit
# numbers are kept in 32 bits, so those move less. float64 has nothing to be checked against.
_EPSILONS = {torch.float16: 8, torch.bfloat16: 8, torch.float64: 1e6}
_EPSILONS_OF_OTHERS = 64
_TIMES_THE_NOISE = 16
_LAST_DIGITS = 16
_TIMINGS, _MUCH_SLOWER, _LEAST_SECONDS = 12, 3, 3e-4
_MASK = 9e3
_FEWEST_SEEDS = 20
_KOLMOGOROV_SMIRNOV = 2.9  # a chance of 1e-7 for each statistic


@dataclass(frozen=True)
class Judgement:
    kind: str
    key: str = ""  # the tensor of the result that shows it
    old: Any = None
    new: Any = None
    places: list[int] = field(default_factory=list)  # where in that tensor the two part, the widest gap first
    changes_distribution: bool = False

    @property
    def is_difference(self) -> bool:
        return self.kind in KINDS

    @property
    def is_text(self) -> bool:
        """Whether `old` and `new` are a type or a constructor's setting, and not tensors."""
        return isinstance(self.old, str)

    @property
    def blocks(self) -> bool:
        return self.is_difference and (self.kind != RANDOM or self.changes_distribution)


def judge(call: Call, other: OtherTorch, distributions: bool = True, first: Any = None) -> Judgement:
    """Raises Failed if either torch cannot run the call. `first` is what `on_both` gave, if it has run."""
    old, new = first or on_both(call, other)
    if _is_same(old, new):
        return Judgement(EQUAL)
    found = _compare(call, other, old, new)
    if not found.is_difference:
        return found
    for _ in range(2):
        # Unset memory holds whatever was freed last.
        litter = [torch.full_like(each, 1) for each in old.tensors.values()]
        del litter
        if not all(_is_steady(found, *pair) for pair in zip((old, new), on_both(call, other))):
            return Judgement(UNSTEADY)
    if replay.has_many_answers(call) and found.kind != TYPE:
        with contextlib.suppress(Failed):
            if not _compare(call, other, *on_both(call, other, unique=True), unique=True).is_difference:
                return Judgement(NOT_UNIQUE)
    if found.kind == GRADIENT and replay.is_random(old) and _draws_otherwise(call, other, old):
        found = replace(found, kind=RANDOM)
    if found.kind == RANDOM and distributions:
        return _changed_distribution(call, other, old) or found
    return found


def slower(call: Call, other: OtherTorch, old: Result, new: Result) -> tuple[float, float] | None:
    """Both torches' best seconds, if the candidate's stay far above. Noise only adds to a time."""
    before, now = old.seconds, new.seconds
    for _ in range(_TIMINGS):
        if now < max(before * _MUCH_SLOWER, before + _LEAST_SECONDS):
            return None
        before, now = min(before, replay.run(call).seconds), min(now, other.run(call).seconds)
    return before, now


def on_both(call: Call, other: OtherTorch, **options: Any) -> tuple[Result, Result]:
    other.ask(call, **options)
    try:
        old = replay.run(call, **options)
    except Failed as error:
        with contextlib.suppress(Failed):
            other.answer()
        raise FailedOnBaseline(*error.args) from None
    return old, other.answer()


class FailedOnBaseline(Failed):
    """What was stored of the call is not enough to make it again."""


def _is_same(old: Result, new: Result) -> bool:
    def is_same(first: Any, second: Any) -> bool:
        with contextlib.suppress(RuntimeError):  # which a dtype of 8 bits may lack
            if torch.equal(first, second):
                return True
        return not _gap(first, second).any()

    return old.types == new.types and all(is_same(x, new.tensors[key]) for key, x in old.tensors.items())


def _is_steady(found: Judgement, first: Result, again: Result) -> bool:
    """Sums in a varying order, as on a GPU, move by rounding. That must not hide a far wider gap."""
    if first.types != again.types or not found.places:
        return first.types == again.types
    values = first.tensors[found.key]
    moved = float(_gap(values, again.tensors[found.key]).max())
    gap = float(_gap(found.old, found.new)[found.places[0]])
    return moved <= _tolerance(values.dtype) * _size(values) and moved * _TIMES_THE_NOISE < gap


def _wide(values: Any) -> Any:
    return values.to(torch.complex128 if values.is_complex() else torch.float64)


def _gap(first: Any, second: Any) -> Any:
    """By element. NaN equals NaN, and is infinitely far from anything else."""
    if not (first.is_floating_point() or first.is_complex()):
        return torch.where(first == second, 0.0, (_wide(first) - _wide(second)).abs().clamp(min=1))
    first, second = _wide(first), _wide(second)
    gap = (first - second).abs().nan_to_num(math.inf, math.inf)
    return gap.masked_fill((first == second) | (first.isnan() & second.isnan()), 0)


def _largest(values: Any) -> float:
    return float(_wide(values).abs().nan_to_num(0, 0).max()) if values.numel() else 0.0


def _size(values: Any) -> float:
    """The largest, but for those that look like a mask: one of -1e38 would hide any change."""
    magnitudes = _wide(values).abs()
    return _largest(magnitudes[magnitudes < _MASK])


def _epsilon(dtype: Any) -> float:
    return float(torch.finfo(dtype).eps) if dtype.is_floating_point or dtype.is_complex else 0.0


def _tolerance(dtype: Any) -> float:
    real = {torch.complex128: torch.float64}.get(dtype, dtype)
    return min(_epsilon(dtype) * _EPSILONS.get(real, _EPSILONS_OF_OTHERS), 0.25)


def _compare(call: Call, other: OtherTorch, old: Result, new: Result, unique: bool = False) -> Judgement:
    shared = [key for key in old.types if key in new.types]
    is_random = replay.is_random(old) or replay.is_random(new)
    for key in shared:
        if old.types[key] != new.types[key] and key != NEXT_DRAW:
            return Judgement(TYPE if key in old.tensors else VALUE, key, old.types[key], new.types[key])
    doubts = _Doubts(call, other, old, unique, is_random)
    for key in shared:
        if key not in old.tensors or (key == NEXT_DRAW and not is_random):
            continue
        first, second = old.tensors[key], new.tensors[key]
        parted = doubts.beyond_rounding(key, first, second)
        if parted.any():
            gap = _gap(first, second).masked_fill(~parted, -1)
            places = gap.topk(min(int(parted.sum()), 4))[1].tolist()
            kind = GRADIENT if key.startswith("grads") else RANDOM if is_random else VALUE
            if is_random and not torch.equal(old.tensors[NEXT_DRAW], new.tensors[NEXT_DRAW]):
                kind = RANDOM
            return Judgement(kind, key, first, second, places)
    return Judgement(ROUNDING)


class _Doubts:
    """The further runs that tell rounding from a change. Each is made only if it is needed."""

    def __init__(self, call: Call, other: OtherTorch, old: Result, unique: bool, is_random: bool) -> None:
        self._call, self._other, self._old, self._unique = call, other, old, unique
        self._is_random = is_random
        self._nudged: dict[bool, list[Result]] = {}

    @functools.cached_property
    def _in_float64(self) -> tuple[Result, Result] | None:
        if not (self._is_random or self._call.is_program):  # those draw other numbers, or compile again
            with contextlib.suppress(Failed):
                return on_both(_widened(self._call), self._other, unique=self._unique)
        return None

    def _noise(self, key: str, result: Any, where: Any, wide: bool = False) -> float:
        """How far the baseline's result moves when the inputs move by their last digits.

        A result that moves in only one of the two directions is at a bound, and that is not noise.
        """
        if wide not in self._nudged:
            self._nudged[wide] = []
            call = _widened(self._call) if wide else self._call
            with contextlib.suppress(Failed):
                self._nudged[wide] = [replay.run(_nudged(call, sign), self._unique) for sign in (1, -1)]
        moved = [each.tensors.get(key) for each in self._nudged[wide]]
        if not moved or any(each is None or each.shape != result.shape for each in moved):
            return 0.0
        moves = torch.minimum(*(_gap(result, each) for each in moved))
        return max(float(moves[where].max()), float(moves.median()))

    def beyond_rounding(self, key: str, old: Any, new: Any) -> Any:
        """Which elements differ by more than rounding explains."""
        gap, epsilon = _gap(old, new), _epsilon(old.dtype)
        tiny = torch.finfo(old.dtype).tiny if epsilon else 0  # below it, numbers may be flushed to zero
        parted = gap > 2 * epsilon * _wide(old).abs().nan_to_num(0, 0) + tiny
        if not parted.any():
            return parted
        scale = max(_largest(old[gap > 0]), _largest(new[gap > 0]), _size(old))
        # A result may be what little is left when its inputs cancel out.
        scale = max([scale, *(_size(x.values) / 4 for x in self._call.inputs if _epsilon(x.values.dtype))])
        tolerance = _tolerance(old.dtype)
        if "autocast" in self._call.context:
            tolerance = max(tolerance, _tolerance(torch.bfloat16)) if epsilon else 0
        elif epsilon:  # a result is no finer than the coarsest input
            tolerance = max([tolerance, *(_tolerance(each.values.dtype) for each in self._call.inputs)])
        if self._call.may_use_tf32 and old.dtype == torch.float32:
            tolerance = max(tolerance, _tolerance(torch.float16))
        allowed = tolerance * scale
        wide: list[Any] = [each.tensors.get(key) for each in self._in_float64 or ()]
        if wide and all(each is not None and each.shape == old.shape for each in wide):
            # A changed formula shows in float64 too, and rounding does not.
            wide_gap = _gap(*wide)
            changed = parted & (wide_gap >= gap / 2) & (wide_gap > _tolerance(torch.float64) * scale)
            if old.dtype in (torch.float32, torch.complex64) and not is_training(self._call.name):
                # A better constant or polynomial moves only the last digits. A step is meant to be small.
                changed &= (gap > _LAST_DIGITS * epsilon * _size(old)) | (gap > _wide(old).abs() / 1000)
            if changed.any() and _epsilon(wide[0].dtype) < epsilon:
                changed &= wide_gap > _TIMES_THE_NOISE * self._noise(key, wide[0], changed, wide=True)
                if changed.any():
                    return changed
            # Otherwise the candidate may be about as far from the truth as the baseline was.
            if epsilon:
                allowed += 4 * _largest(_gap(old, wide[0])[parted].clamp(max=scale / 100))
        parted &= gap > allowed
        if parted.any():
            noise = self._noise(key, old, parted)
            parted &= gap > allowed + _TIMES_THE_NOISE * noise if epsilon else gap > noise
        return parted


def _widened(call: Call) -> Call:
    def widen(node: Any) -> Any:
        narrow = [{"name": f"torch.{name}"} for name in ("float16", "bfloat16", "float32")]
        return {"name": "torch.float64"} if node in narrow else node

    inputs = [x.with_values(_wide(x.values)) if _epsilon(x.values.dtype) else x for x in call.inputs]
    context = {"grad": call.context["grad"], "default": "torch.float64"}
    return replace(call.mapped(widen), inputs=inputs, context=context)


def _nudged(call: Call, sign: int) -> Call:
    """Equal values move alike, and zeros and bounds stay, so that every tie is still a tie."""
    inputs = []
    for each in call.inputs:
        values = each.values
        if epsilon := _epsilon(values.dtype):
            wide = _wide(values)
            direction = 1 - 2 * ((wide.abs().nan_to_num(0, 0).frexp()[0] * 1021).floor() % 2)
            moved = (wide * (1 + sign * epsilon * direction)).to(values.dtype)
            stays = ~_wide(moved).isfinite()
            for bound in call.numbers():
                stays |= wide == _wide(torch.tensor(float(bound), dtype=torch.float64).to(values.dtype))
            values = values.clone().copy_(torch.where(stays, values, moved))
        inputs.append(each.with_values(values))
    return replace(call, inputs=inputs)


def _draws_otherwise(call: Call, other: OtherTorch, result: Result) -> bool:
    """Other draws can give the same output by chance, as among ties, but not under many seeds."""
    old, new = on_both(call, other, seeds=_FEWEST_SEEDS)
    tolerance = max(_tolerance(each.dtype) for each in result.tensors.values()) / 8
    pairs = (
        (each, new.tensors.get(key, each)) for key, each in old.tensors.items() if key.endswith(".std()")
    )
    return any(a.shape == b.shape and _largest(a - b) > tolerance * _largest(a) for a, b in pairs)


def _changed_distribution(call: Call, other: OtherTorch, result: Result) -> Judgement | None:
    """Compares statistics of the output over many seeds, which are independent where elements are not."""
    old, new = on_both(call, other, seeds=400)
    tolerance = max(_tolerance(each.dtype) for key, each in result.tensors.items())
    is_coarse = tolerance >= _tolerance(torch.float16)
    widest, found = 0.0, None
    for key in old.tensors:
        # With 16 bits, how far a sampler's tails reach is a matter of its rounding.
        if key not in new.tensors or (is_coarse and key.endswith((".min()", ".max()"))):
            continue
        first, second = (each.tensors[key].nan_to_num(1e300, 1e300, -1e300).sort()[0] for each in (old, new))
        if min(len(first), len(second)) < _FEWEST_SEEDS:
            continue
        # A statistic that is constant, as the mean of a permutation is, still moves by rounding.
        sizes = [old.tensors[f"{key.rpartition('.')[0]}.{end}()"].median() for end in ("min", "max")]
        slack = tolerance * _largest(torch.stack(sizes)) / 8
        apart = 0.0
        for low, high in ((first, second), (second, first)):
            below = torch.searchsorted(high, low + slack, right=True) / len(high)
            apart = max(apart, float((torch.arange(1, len(low) + 1) / len(low) - below).max()))
        if apart > max(widest, _KOLMOGOROV_SMIRNOV * math.sqrt(1 / len(first) + 1 / len(second))):
            count = min(len(first), len(second))
            rows = old.tensors[key][:count], new.tensors[key][:count]
            widest, found = apart, Judgement(RANDOM, key, *rows, changes_distribution=True)
    return found
