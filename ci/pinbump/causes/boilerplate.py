"""Drop the lines around an error that are not the error: stacks, advice and a compiler's chatter."""

import re
from functools import lru_cache

from pinbump.causes.terminal import indent_of, with_rules, without_log_prefixes
from pinbump.causes.tracebacks import CHAIN_LINK, UNDERLINE, WORDLESS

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
_STACK_LINE = re.compile(
    r"""frame\ \#\d+:|\#\d+\ +(?:0x[0-9a-f]+|pc\ )|\#\d+\ .{1,999}\ from\ \S{1,300}:\d+$|@\ +0x[0-9a-f]+
    |at\ (?:new\ \w+|(?:async\ )?[\w$/]+\.[\w.$<>/\[\]]+)\ ?\(.*\)$
    |at\ .{0,999}[./]\w{1,40}:(?:line\ )?\d{1,9}(?::\d{1,9})?\)?$
    |\.\.\.\ \d+\ more$|\[Previous\ line\ repeated|<omitting\ python\ frames>|Exception\ raised\ from\ \S
    |(?:Original\ )?[Tt]raceback(?:\ \(most\ recent\ call\ last\))?:$|C\+\+\ CapturedTraceback:
    |(?:from\ user\ code|The\ following\ call\ raised\ this\ error|User\ [Ss]tack.{0,40}):$
    |.{0,40}[Ss]tack\ ?(?:back)?trace:$|(?:Current\ t|T)hread\ 0x[0-9a-f]+|Extension\ modules:
    |In\ file\ included\ from\ |from\ \S+:\d+[,:]$|\|[\ ~^|]*$|\w+:\ (?:fallthrough\ )?registered\ at\ \S""",
    re.X,
)
_WHOLE_FRAME = re.compile(r'File "[^"]*", line \d+, in \S+$')
# A heading whose indented lines are all advice, or all a trail through the source.
_SIDE_BLOCK = re.compile(
    r"Suggested fixes:|To execute this test, run|To fix the error, insert|.{0,80} computed as follows:$"
)
COMPILER_ERROR = re.compile(r":\d{1,9}: (?:fatal )?error: ")
_COMPILER_CHATTER = re.compile(r"[^\s:]\S{0,999}: +(?:warning: |note: |required |In |At global|in expansion)")
_JUNIT_FRAME = re.compile(r"at (?:org\.)?junit\.")
_ASIDES = (
    (re.compile(r",? please report a bug to PyTorch\.?"), "."),
    (re.compile(r" ?\(Size-like symbols: [^()]{0,200}\)"), ""),
    (re.compile(r"(after the following passes):(?: \[[\w', .<>]*\])?"), r"\1"),
    (re.compile(r" ?\([\w./<>-]{1,200}:\d{1,9} in [\w<>]{1,99}\)"), ""),
    (re.compile(r"^While executing %\w+ : .{0,40}?= call_\w+\[target=([^\]]+)\].*"), r"While executing \1"),
    (re.compile(r"\bthread '[^']{0,300}'(?: \(\d+\))? panicked"), "thread panicked"),
    (re.compile(r"^\d+ \|(?= |$)"), "|"),  # the line number beside a compiler's excerpt
)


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


@lru_cache(maxsize=16)  # the key and the headline both need it
def without_boilerplate(text: str) -> str:
    """Never empty unless the text is: what holds nothing but boilerplate is kept whole."""
    kept: list[str] = []
    advice = AdviceFilter()
    compile_error = bool(COMPILER_ERROR.search(text))
    dropping_under = None  # the indent of the heading whose lines are being dropped
    source = ""  # the last line dropped under a heading
    for line in without_log_prefixes(text).splitlines():
        bare, indent = line.strip(), indent_of(line)
        if not bare:
            dropping_under = None
            continue
        if UNDERLINE.match(bare):
            continue
        if dropping_under is not None and indent > dropping_under:
            source = bare
            continue
        dropping_under = None
        if (
            _WHOLE_FRAME.match(bare)
            or (kept and _SIDE_BLOCK.match(bare))
            or (compile_error and _COMPILER_CHATTER.match(bare))
        ):
            dropping_under = indent
        elif source and WORDLESS.match(bare):  # a bare assert in a quoted traceback
            kept.append(f"{bare.rstrip(':')}: {source}")
        elif bare.startswith("at ") and kept and WORDLESS.match(kept[-1]) and not _JUNIT_FRAME.match(bare):
            kept[-1] += f" {bare}"  # Java and JavaScript show no source, only the function
        elif not _STACK_LINE.match(bare) and not CHAIN_LINK.match(bare):
            kept += filter(None, [advice.rest_of(with_rules(_ASIDES, bare))])
        source = ""
    return "\n".join(kept) or text
