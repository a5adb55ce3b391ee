"""Drop the lines and sentences around an error that are not the error: stacks, advice and log prefixes."""

import re

from pinbump.causes.terminal import indent_of
from pinbump.causes.tracebacks import CHAIN_LINK, NATIVE_FRAME, UNDERLINE

_LOG_PREFIX = re.compile(
    r"""(?:\[rank\ ?\d+\]:\ ?|\(\w{1,40}\ pid=\d+[^()]{0,40}\)\ ?
    |\[?\d{4}-\d\d-\d\d[T\ ]\d\d:\d\d:\d\d[.,\d]{0,10}Z?\]?\ ){1,4}""",
    re.X,
)
_STACK_LINE = re.compile(
    r"""frame\ \#\d+:|\#\d+\ +(?:0x[0-9a-f]+|pc\ |\S.{0,999}\ from\ \S+:\d+$)|@\ +0x[0-9a-f]+
    |at\ (?:new\ |async\ )?[\w.$<>/\[\]]+\ ?\(.*\)(?:\ in\ .*)?$|at\ \S+:\d+(?::\d+)?$|\.\.\.\ \d+\ more$
    |\[Previous\ line\ repeated|<omitting\ python\ frames>|Exception\ raised\ from\ .*most\ recent\ call
    |(?:Original\ )?[Tt]raceback(?:\ \(most\ recent\ call\ last\))?:$|C\+\+\ CapturedTraceback:
    |(?:from\ user\ code|The\ following\ call\ raised\ this\ error|User\ [Ss]tack.{0,40}|stack\ backtrace):$
    |In\ file\ included\ from\ |from\ \S+:\d+[,:]$|\d*\ *\|[\ ~^|]*$|\d+\ \|\ |None$
    |(?:Current\ t|T)hread\ 0x[0-9a-f]+|Extension\ modules:""",
    re.X,
)
# A heading whose indented lines are all advice.
_ADVICE_BLOCK = re.compile(r"Suggested fixes:|To execute this test, run|To fix the error, insert|Hint: ")
_ADVICE = re.compile(
    r"""(?:(?:note|hint|tip):\ )?(?:
     (?:please\ )?consider\ |did\ you\ mean|if\ (?:you|this\ (?:was|is))\b|you\ (?:can|may|might|could)\ (?!not|only)
    |for\ (?:even\ )?(?:more|further|additional|extended|debugging|details|c\+\+\ stack)\b
    |(?:please\ )?(?:see|refer\ to|visit|read|search\ for)\ .{0,200}(?:https?://|doc)
    |(?:please\ )?(?:report|file|open|submit|raise)\ (?:a\ |an\ |this\ |it\ ).{0,30}(?:bug|issue|request|to\ )
    |(?:set|run\ with|re-?run\ with|compile\ with|use|try)\ .{0,99}
        (?:TORCH\w*_(?:LOGS|VERBOSE|DEBUG|DSA)|BACKTRACE|NCCL_DEBUG|tlparse|\bto\ (?:see|get)\ (?:more|full))
    |the\ error\ above\ occurred\ when|this\ (?:could|might|may)\ be\ (?:because|caused|due)
    |this\ message\ can\ be\ suppressed|cuda\ kernel\ errors\ might\ be
    )""",
    re.I | re.X,
)
# Advice that names what is missing is the cause.
_NAMES_THE_MEND = re.compile(r"\binstall|\bupgrade", re.I)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.) +(?=[A-Z(])")
_ASIDES = (
    (re.compile(r",? please report a bug to PyTorch\."), "."),
    (re.compile(r"\(Size-like symbols: [^()]{0,200}\)"), ""),
    (re.compile(r"(after the following passes):(?: \[[\w', .<>]{0,20000}\])?"), r"\1"),
    (re.compile(r"\([\w./<>-]{1,200}:\d+ in [\w<>]{1,99}\)"), ""),
    (re.compile(r"^While executing %\w+ : .{0,40}?= call_\w+\[target=([^\]]+)\].*"), r"While executing \1"),
    (re.compile(r"^thread '[^']*'(?: \(\d+\))? panicked"), "thread panicked"),
)


def without_boilerplate(text: str) -> str:
    """Keeps the first sentence whatever it says, so that nothing is reduced to nothing."""
    kept: list[str] = []
    dropping_under = None
    for line in text.splitlines():
        if prefix := _LOG_PREFIX.match(line):
            line = line[prefix.end() :]
        bare, indent = line.strip(), indent_of(line)
        if not bare or (dropping_under is not None and indent > dropping_under):
            dropping_under = dropping_under if bare else None
            continue
        dropping_under = None
        if (NATIVE_FRAME.match(bare) and ", in " in bare) or (
            kept and _ADVICE_BLOCK.match(bare) and not _NAMES_THE_MEND.search(bare)
        ):
            dropping_under = indent
        elif not (_STACK_LINE.match(bare) or UNDERLINE.match(bare) or CHAIN_LINK.match(bare)) and (
            said := _without_advice(bare, first=not kept)
        ):
            kept.append(said)
    return "\n".join(kept) or text


def _without_advice(line: str, *, first: bool) -> str:
    for pattern, replacement in _ASIDES:
        line = pattern.sub(replacement, line)
    return " ".join(
        sentence
        for at, sentence in enumerate(_SENTENCE_END.split(line))
        if (first and not at) or not _ADVICE.match(sentence) or _NAMES_THE_MEND.search(sentence)
    ).strip()
