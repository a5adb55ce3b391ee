"""Tell advice, which a release may reword, from the error that it follows."""

import re

# What to change in your code.
_SUGGESTION = re.compile(
    r"""(?:hint|tip):|(?:note:\ )?(?:please\ )?(?:consider\ |you\ (?:can|may|might|could)\ (?!not|only)
    |if\ (?:you|this\ (?:was|is))\b|if\ .{1,200}\b(?:try|please|consider)\b)""",
    re.I | re.X,
)
# Where to read, report or debug.
_POINTER = re.compile(
    r"""(?:note:\ )?(?:please\ )?(?:
     for\ (?:even\ )?(?:more|further|additional|extended|debugging|details|c\+\+\ stack)\b
    |(?:see|refer\ to|visit|read|check|search\ for|learn\ more)\ .{0,200}(?:https?://|\bdoc)
    |(?:report|file|open|submit|raise)\ (?:an?|this|it)\ .{0,30}\b(?:bug|issue|request|to\ pytorch)
    |(?:set|run\ with|re-?run\ with|compile\ with|use|try)\ .{0,99}
        (?:TORCH\w{0,20}_(?:LOGS|VERBOSE|DEBUG|DSA)|BACKTRACE|NCCL_DEBUG|\bto\ (?:see|get)\ (?:more|full))
    |the\ error\ above\ occurred\ when|this\ (?:could|might|may)\ be\ (?:because|caused|due)
    |this\ message\ can\ be\ suppressed|cuda\ kernel\ errors\ might\ be|\(?https?://\S+$
    )""",
    re.I | re.X,
)
# Lists of what would have worked grow with every release.
_ALTERNATIVES = re.compile(r"Did you mean|'[\w:.]+' is only available for these backends")
# "Unsupported operator. Consider a lowering for aten.foo": here only the advice tells one fault from another.
_SUBJECT = re.compile(
    r"""\b(?:\w{1,60}::|aten\.|prims?\.)\w+|\b(?:b?float|u?int|complex)\d+\w*|(?<![\w`])'[\w.:-]{1,99}'
    |\blib[\w+-]{1,60}\.so[.\d]*""",
    re.X,
)
_NAMES_WHAT_IS_MISSING = re.compile(r"\b(?:install|upgrade)\b", re.I)
_SENTENCE_END = re.compile(r"(?<=[.!?)])(?<!e\.g\.)(?<!i\.e\.) +(?=[A-Z]|\(http)")
_TERSE_WORDS = 4  # an error this short leaves the telling to its suggestion


class AdviceFilter:
    """Drops the advice from one error, line by line. The first sentence stays, whatever it says."""

    def __init__(self) -> None:
        self._words = 0
        self._subjects: set[str] = set()

    def rest_of(self, line: str) -> str:
        kept = []
        in_hint = False
        for sentence in _SENTENCE_END.split(line):
            in_hint = in_hint or sentence.startswith("Hint:")
            subjects = set(_SUBJECT.findall(sentence))
            if self._words and self._is_advice(sentence, subjects, in_hint):
                continue
            kept.append(sentence)
            self._subjects |= subjects
            self._words += len(sentence.split())
        return " ".join(kept)

    def _is_advice(self, sentence: str, subjects: set[str], in_hint: bool) -> bool:
        if _ALTERNATIVES.match(sentence):
            return True
        if not subjects <= self._subjects or _NAMES_WHAT_IS_MISSING.search(sentence):
            return False
        suggests = in_hint or _SUGGESTION.match(sentence)
        return bool(_POINTER.match(sentence) or (suggests and self._words > _TERSE_WORDS))
