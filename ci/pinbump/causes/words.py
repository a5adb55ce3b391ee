"""Setting two failures side by side, word by word."""

import builtins
import re
from difflib import SequenceMatcher
from functools import lru_cache

Words = tuple[str, ...]

_WORD = re.compile(r"""[^\s,:;=()\[\]{}'"<>|]+|\S""")
_DIGIT = re.compile(r"\d")
_MOST_ALIGNED = 400  # words; aligning takes quadratic time
_TORCH_RUNTIME_ERRORS = ("OutOfMemoryError", "AcceleratorError", "LinAlgError", "_LinAlgError", "DistError")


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
