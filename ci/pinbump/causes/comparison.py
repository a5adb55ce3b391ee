"""Which attempts show one and the same failure, learning from the attempts what is noise.

The failures are lined up as the rows of a table, with a column for each word and each figure. What varies
between attempts of one side, under the same conditions, is noise. What is steady and differs is a change.
"""

import builtins
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

from pinbump.causes.cause import Cause
from pinbump.causes.measurements import Figure, Quantity

Words = tuple[str, ...]

_WORD = re.compile(r"""[^\s,:;=()\[\]{}'"<>|]+|\S""")
_DIGIT = re.compile(r"\d")
_MOST_ALIGNED = 400  # words; aligning takes quadratic time
_TORCH_RUNTIME_ERRORS = ("OutOfMemoryError", "AcceleratorError", "LinAlgError", "_LinAlgError", "DistError")
BARELY = 0.2  # of the larger value
BARELY_MISMATCHES = 2
CLEAR_GAP = 10  # times the spread of the attempts
TENFOLD = 10
MUCH_WORSE = {Quantity.MISMATCHES: TENFOLD, Quantity.DIFFERENCE: TENFOLD, Quantity.SIZE: 100}

_NUMBER = re.compile(r"([-+]?\d{1,30}(\.\d{1,30})?(?:[eE][-+]?\d{1,2})?)[a-z%]{0,2}\.?")
_LONGEST_STEM = 200
_NOT_MEASURED = re.compile(r"(?i)version|opset|torch|python|cuda")


@lru_cache(maxsize=4096)
def words_of(text: str) -> Words:
    return tuple(_WORD.findall(text))


def is_same_word(one: str, other: str) -> bool:
    """An exception counts as its base class, since releases refine the types that they raise."""
    if one == other:
        return True
    first, second = _exception_named(one), _exception_named(other)
    return bool(first and second and (issubclass(first, second) or issubclass(second, first)))


def _exception_named(word: str) -> type[Exception] | None:
    module, _, name = word.rpartition(".")
    if module.startswith("torch") and name in _TORCH_RUNTIME_ERRORS:
        return type(name, (RuntimeError,), {})
    found = getattr(builtins, word, None)
    return found if isinstance(found, type) and issubclass(found, Exception) else None


@lru_cache(maxsize=4096)
def aligned(words: Words, other: Words) -> Words | None:
    """What the other text has in the place of each word, or None if it is another message altogether."""
    if not words or not other:
        return words if words == other else None
    row = list(words)
    rewritten = 0
    for start, end, theirs in _differences(words, other):
        if end - start == len(theirs):
            row[start:end] = theirs
        elif end > start:
            row[start:end] = [" ".join(theirs)] * (end - start)
        else:
            place = max(start - 1, 0)
            row[place] = " ".join((row[place], *theirs))
        rewritten += max(_plain_words(words[start:end]), _plain_words(theirs))
    if rewritten > max(1, _plain_words(words) // 3):
        return None
    if _exception_named(words[0]) and not is_same_word(words[0], other[0]):
        return None
    return tuple(row)


def differing_words(before: Words, now: Words) -> list[str]:
    changes = []
    for start, end, theirs in _differences(before, now):
        changes.append(f"{' '.join(before[start:end]) or '(nothing)'} → {' '.join(theirs) or '(nothing)'}")
    return changes


def _differences(words: Words, other: Words) -> list[tuple[int, int, Words]]:
    """Each stretch of the words that the other text replaces, and with what."""
    # Numbers are lined up with numbers, so that one which varies takes no steady word with it.
    shapes = [["0" if _DIGIT.search(word) else word for word in each] for each in (words, other)]
    if shapes[0] == shapes[1] or (len(words) == len(other) > _MOST_ALIGNED):
        stretches = [(0, len(words), 0, len(other))]
    elif max(len(words), len(other)) > _MOST_ALIGNED:
        return [(0, len(words), other)]
    else:
        matcher = SequenceMatcher(None, shapes[0], shapes[1], autojunk=False)
        stretches = [step[1:] for step in matcher.get_opcodes()]
    found: list[tuple[int, int, Words]] = []
    for start, end, their_start, their_end in stretches:
        theirs = other[their_start:their_end]
        if end - start != len(theirs):
            found.append((start, end, theirs))
            continue
        for place, word in enumerate(theirs, start):
            if word != words[place]:
                found.append((place, place + 1, (word,)))
    return found


def _plain_words(words: Words) -> int:
    return sum(word[0].isalpha() and not _DIGIT.search(word) for word in words)


class Series(NamedTuple):
    """Attempts that ran under the same conditions."""

    on_baseline: bool
    in_context: bool


@dataclass(frozen=True, slots=True)
class AttemptFailure:
    """One failure in one attempt."""

    series: Series
    subtest: str
    cause: Cause

    @property
    def words(self) -> Words:
        return words_of(self.cause.key) + words_of(self.subtest)

    def is_identical(self, other: "AttemptFailure") -> bool:
        same_text = self.cause.key == other.cause.key and self.subtest == other.subtest
        return same_text and self.cause.figures == other.cause.figures


@dataclass(frozen=True)
class Likeness:
    alike: list[bool]  # for each failure
    needs_repeats: bool = False  # figures differ, and only more attempts can tell whether they are steady


def compare(focus: AttemptFailure, failures: Sequence[AttemptFailure]) -> Likeness:
    """Which of these failures are like `focus`, which is one of them and is the candidate's."""
    if all(focus.is_identical(each) for each in failures):
        return Likeness([True] * len(failures))
    words = focus.words
    rows = {}
    for place, failure in enumerate(failures):
        row = aligned(words, failure.words)
        if row is not None:
            rows[place] = row
    series = {place: failures[place].series for place in rows}
    alike = set(rows)
    in_cause = len(words_of(focus.cause.key))
    for column, word in enumerate(words):
        values = {place: row[column] for place, row in rows.items()}
        if any(value != word for value in values.values()):
            context = " ".join(words[max(0, column - 3) : column])
            may_be_measured = column < in_cause and not _NOT_MEASURED.search(context)
            alike &= _alike_words(word, focus.series, values, series, may_be_measured)
    needs_repeats = False
    peers = set(alike)
    for column, figure in enumerate(focus.cause.figures):
        numbers = {}
        for place in peers:
            if theirs := _same_figure(focus.cause, column, failures[place].cause):
                numbers[place] = theirs.value
        table = _Numbers(figure.quantity, _by_series(numbers, series))
        needs_repeats |= not table.is_repeated and table.moved_from(figure.value)
        apart = table.apart_from(focus.series)
        alike -= {place for place in numbers if series[place] in apart}
    return Likeness([place in alike for place in range(len(failures))], needs_repeats)


def describe_difference(before: AttemptFailure, now: AttemptFailure) -> list[str]:
    changes = differing_words(before.words, now.words)
    if changes:
        return changes
    for column, figure in enumerate(now.cause.figures):
        old = _same_figure(now.cause, column, before.cause)
        if old and not _barely_moved(figure.quantity, old.value, figure.value):
            changes.append(f"{old.text} → {figure.text}")
    return changes


def _same_figure(cause: Cause, column: int, other: Cause) -> Figure | None:
    quantities = [figure.quantity for figure in cause.figures]
    quantity = quantities[column]
    theirs = [figure for figure in other.figures if figure.quantity is quantity]
    if len(theirs) != quantities.count(quantity):
        return None
    return theirs[quantities[:column].count(quantity)]


def _alike_words(
    word: str, own: Series, values: Mapping[int, str], series: Mapping[int, Series], may_be_measured: bool
) -> set[int]:
    seen: dict[Series, set[str]] = {}
    for place, value in values.items():
        seen.setdefault(series[place], set()).add(value)
    varying: dict[bool, set[str]] = {}  # by side
    for each, texts in seen.items():
        if len(texts) > 1:
            varying.setdefault(each.on_baseline, set()).update(texts)
    parsed = {place: _NUMBER.fullmatch(value) for place, value in values.items()}
    numbers = {place: float(found[1]) for place, found in parsed.items() if found}
    if len(numbers) == len(values):
        table = _Numbers(Quantity.OTHER, _by_series(numbers, series))
        # A steady whole number is a shape, a count or a code, and any change in it matters.
        is_measured = may_be_measured and all(found and found[2] for found in parsed.values())
        if varying or (is_measured and table.is_repeated):
            apart = table.apart_from(own)
            return {place for place in values if series[place] not in apart}
    alike = {place for place, value in values.items() if is_same_word(word, value)}
    patterns = [_pattern_of(sorted(texts)) for texts in varying.values()]

    def is_noise(value: str) -> bool:
        return bool(patterns) and all(pattern.fullmatch(value) for pattern in patterns)

    if is_noise(word):
        alike |= {place for place, value in values.items() if is_noise(value)}
    return alike


def _pattern_of(values: list[str]) -> re.Pattern[str]:
    """What the values have in common: `model_` and `.pt2` around a random name, or being numbers."""
    if all(_NUMBER.fullmatch(value) for value in values):
        return _NUMBER
    start = re.sub(r"[^\W_]+$", "", _common_start(values))
    end = re.sub(r"^[^\W_]+", "", _common_start([value[::-1] for value in values])[::-1])
    if start or end or any(_NUMBER.fullmatch(value) for value in values):
        return re.compile(f"(?={re.escape(start)}).*{re.escape(end)}")
    return re.compile(r"(?!-?(?:nan|inf)$).*")


def _common_start(texts: list[str]) -> str:
    first, last = min(texts)[:_LONGEST_STEM], max(texts)
    while not last.startswith(first):
        first = first[:-1]
    return first


def _by_series(numbers: Mapping[int, float], series: Mapping[int, Series]) -> dict[Series, list[float]]:
    grouped: dict[Series, list[float]] = {}
    for place, number in numbers.items():
        grouped.setdefault(series[place], []).append(number)
    return grouped


def _barely_moved(quantity: Quantity, one: float, other: float) -> bool:
    if quantity is Quantity.MISMATCHES and abs(one - other) <= BARELY_MISMATCHES:
        return True
    if quantity is Quantity.SIZE:
        return max(one, other) < min(one, other) * MUCH_WORSE[quantity]
    return abs(one - other) <= BARELY * max(abs(one), abs(other))


@dataclass(frozen=True)
class _Numbers:
    """One figure, in each attempt."""

    quantity: Quantity
    values: dict[Series, list[float]]

    @property
    def is_repeated(self) -> bool:
        return any(len(values) > 1 for values in self.values.values())

    def moved_from(self, value: float) -> bool:
        return any(not _barely_moved(self.quantity, value, old) for old in self._side(on_baseline=True))

    def apart_from(self, own: Series) -> set[Series]:
        """The series in which the figure is clearly another."""
        apart = set()
        if self._is_much_worse():
            apart = {series for series in self.values if series.on_baseline}
        if self.is_repeated:
            spread = max(max(values) - min(values) for values in self.values.values())
            for series, values in self.values.items():
                lower, upper = sorted((self.values[own], values), key=min)
                is_clear = min(upper) - max(lower) > spread * CLEAR_GAP
                if is_clear and not _barely_moved(self.quantity, max(lower), min(upper)):
                    apart.add(series)
        return apart

    def _is_much_worse(self) -> bool:
        before, now = self._side(on_baseline=True), self._side(on_baseline=False)
        if not before or max(before) <= 0:
            return False
        if self.quantity in MUCH_WORSE:
            # In floats, 0.012 times ten is more than 0.12.
            return round(min(now) / max(before), 6) >= MUCH_WORSE[self.quantity]
        return min(len(before), len(now)) > 2 and min(now) >= max(before) * TENFOLD

    def _side(self, *, on_baseline: bool) -> list[float]:
        found = []
        for series, values in self.values.items():
            if series.on_baseline == on_baseline:
                found += values
        return found
