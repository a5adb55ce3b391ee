"""Blank what differs between two runs of one failure. Each rule is for a kind of noise.

A rule must be narrow: noise left in raises a false alarm, but a rule that is too wide hides a regression.
Time must be linear: start a pattern at a literal or at a word's edge, and bound what can be scanned twice.
"""

import re
from itertools import groupby

from pinbump.causes.measurements import Figure, figures_in, without_measurements
from pinbump.causes.paths import without_places
from pinbump.causes.terminal import squeezed, with_rules
from pinbump.causes.versions import without_torch_version

_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_TIMESTAMPS = (
    (rf"\b\d{{4}}[-/]\d\d[-/]\d\d[T _]{_CLOCK}(?:Z|[+-]\d\d:?\d\d)?", "<date>"),
    (rf"\b([IWEF])\d{{3,8}} {_CLOCK}(?: {{1,9}}\d+\b)?", r"\1 <date>"),  # glog, with its thread
    (rf"\b(?:\d\d-\d\d |[A-Z][a-z]{{2}} [ \d]\d )?(?<![:\d])(?<!\w\[){_CLOCK}(?!:?\d)", "<date>"),
    (r"(?<![A-Za-z\d])20\d\d[-_]?\d\d[-_]?\d\d[-_T]\d\d[-_]?\d\d[-_]?\d\d(?!\d)", "<date>"),
)
_IPV4 = r"(?<![\w.])(?:\d{1,3}\.){3}\d{1,3}"
_ADDRESSES = (
    # Eight digits or fewer may be a status code, unless the text calls it an address.
    (r"(?<!code )(?<!code: )(?<!error )(?<!status )\b0x[0-9a-fA-F]{9,16}\b", "<address>"),
    (r"\b(at|address|addr|pointer|ptr|pc|comm)([ =:]{1,2})0x[0-9a-fA-F]{5,8}\b", r"\1\2<address>"),
    (r"(\(\.text[\w.]{0,200})\+0x[0-9a-f]+\)", r"\1)"),  # a linker's line number
    (r"\b(id=)'?\d{9,20}'?(?=>)", r"\1<address>"),
    # Four numbers with dots may be a version, unless they have a port or lie in a private range.
    (rf"{_IPV4}(?:\]?:\d{{1,5}}\b|<\d{{1,5}}>|'?, \d{{2,5}}(?=\)))", "<host>"),
    (rf"(?=127\.0\.|192\.168\.|172\.[123]\d\.){_IPV4}\b", "<host>"),
    (rf"(?i)\b(host|peer|ip|addr(?:ess)?|connect(?:ing)? to)([ =:'\[]{{1,3}}){_IPV4}\b", r"\1\2<host>"),
    (r"(?:localhost|\[::[0-9a-f:]{0,40}\]|\[[0-9a-f]{4}:[0-9a-f:]{2,40}\]):\d{2,5}\b", "<host>"),
    (r"(?i)\b(port[ =:]{1,2})\d{4,5}\b", r"\1<n>"),
    (r"(?m)^(host {2,20}: )\S+$", r"\1<host>"),
)
_WHO = r"p?pid(?:\(s\))?|tid|thread(?: id)?|process(?:es)?|worker(?: process)?|local_rank"
_PROCESS_IDS = (
    (rf"(?i)(?<!of )(?<!per )(?<!max )\b({_WHO})([ =:#-]{{1,3}})\d+(?:, \d+){{0,99}}\b", r"\1\2<n>"),
    (r"(\[rank ?|\bRank )\d+\]", r"\1<n>]"),  # outside brackets, it may be a tensor's rank
    (r"\b(gw|GPU |SeqNum=|seq_?id[=:] ?|(?:at|NCCL) work: )\d+\b", r"\1<n>"),
    (r"\b((?:block|thread|global id|local id): )\[\d+, ?\d+, ?\d+\](?=,| Assert)", r"\1<n>"),
    (r"\b([VDIWEFA]/[\w.]{1,40} {0,9}\() {0,9}\d+\)", r"\1<n>)"),  # logcat
    (r"(?m)^[\w.-]+:\d+:\d+ \[\d+\] (?=\S{0,99} ?NCCL)", "<n> "),  # host:pid:thread [device]
    (r"(?m)^==\d+==", "==<n>=="),  # sanitizers
)
_WORD_START, _WORD_END = r"(?<![A-Za-z0-9])", r"(?![A-Za-z0-9])"
_NOT_DTYPES_OR_FRACTION = r"(?!(?:b?f(?:16|32|64)){3})(?<!\d\.)"
_LETTER_AND_DIGIT = r"(?=\d{0,99}[a-f])(?=[a-f]{0,99}\d)"
_GENERATED_NAMES = (
    (rf"(?i){_WORD_START}[0-9a-f]{{8}}(?:[-_][0-9a-f]{{4}}){{3}}[-_][0-9a-f]{{12}}{_WORD_END}", "<hash>"),
    (rf"{_WORD_START}{_NOT_DTYPES_OR_FRACTION}{_LETTER_AND_DIGIT}[0-9a-f]{{12,128}}{_WORD_END}", "<hash>"),
    (rf"{_WORD_START}(?=[a-z]{{0,51}}[2-7])[a-z2-7]{{51,52}}{_WORD_END}", "<hash>"),  # Inductor's base32
    (r"\b(torch_|psm_|nccl-)(?:\d+_\d{4,}(?:_\d+)?|(?<=m_)[0-9a-f]{8}|(?<=-)(?=\w*[A-Z])\w{6})\b", r"\1<n>"),
    (r"-[0-9a-f]{8}(?=\.so\b)", "-<hash>"),  # a library that auditwheel bundled
    (r"\b((?:triton|cpp)_(?:[a-z]{3}_)?fused_\w{0,500}_)\d+\b", r"\1<n>"),
    (r"(<eval_with_key>\.|__compiled_fn_|__resume_at_|<ipython-input-)[\d_]+", r"\1<n>"),
    (r"\b(aten_\w{1,99}_(?:default|tensor|scalar))_\d+\b", r"\1"),  # a graph's nth node of one operator
)
_TEST_NAMES = (
    (r"\b(?:Test\w{0,99}\.)?test_\w{1,200}\.<locals>\.", ""),
    (r"<[\w.]{1,200} testMethod=\w+>", "<test>"),
)
# Exception classes move between a package's private modules.
_EXCEPTION_MODULES = (
    (r"(?<![\w.])(\w{1,60}\.)(?:\w{1,60}\.){1,9}(?=[A-Z]\w{0,99}(?:Error|Exception):)", r"\1"),
)
_KINDS = (_TIMESTAMPS, _ADDRESSES, _PROCESS_IDS, _GENERATED_NAMES, _TEST_NAMES, _EXCEPTION_MODULES)
_RULES = tuple((re.compile(pattern), blank) for kind in _KINDS for pattern, blank in kind)

_COUNTED = re.compile(r"\b(cuda:|xpu:|tmp|buf)\d+\b")
_SIZE_SYMBOL = re.compile(r"\b(s)\d+\b")
# Elsewhere s8 and s32 are dtypes.
_SYMBOLIC = re.compile(r"FakeTensor|SymInt|\b(?:Eq|Ne)\(|hint = |size of tensor|Size\(\[s\d")
_COMPILER_COMMAND = re.compile(
    r"""(?m)(^|Command\ '\[?'?)((?:g\+\+|gcc|c\+\+|cc|clang(?:\+\+)?|nvcc|cl)(?:-\d+|\.exe|\.EXE)?)
    ((?:',)?\ .*?)(?='\ (?:returned|died|timed)|$)""",
    re.X,
)
_SOURCE_FILE = re.compile(r"(?<![\w.<>-])[\w.<>-]+\.(?:c|cc|cpp|cu)\b")
_MEMBER = r"""(?:'[^'\n{]{0,300}'|"[^"\n{]{0,300}"|[A-Za-z_][\w.:]{0,300}|<[^<>\n{]{1,300}>)"""
_SET = re.compile(rf"\{{({_MEMBER}(?:, {_MEMBER})+)\}}")


def without_noise(text: str, torch_version: str = "") -> tuple[str, tuple[Figure, ...]]:
    """One line, in which each kind of noise is a placeholder such as <n>, and the figures taken out of it."""
    text = without_torch_version(without_places(text), torch_version)
    text = without_incidentals(text)
    figures = figures_in(text)
    text = _renumbered(_COUNTED, without_measurements(text))
    if _SYMBOLIC.search(text):
        text = _renumbered(_SIZE_SYMBOL, text)
    text = _COMPILER_COMMAND.sub(_without_flags, text)
    text = _SET.sub(lambda match: "{" + ", ".join(sorted(re.findall(_MEMBER, match[1]))) + "}", text)
    # Every thread or rank that met the fault prints the same line.
    runs = groupby(text.split("\n"))
    return squeezed(" ".join(line if "<n>" in line else " ".join(run) for line, run in runs)), figures


def without_incidentals(text: str) -> str:
    """Without timestamps, addresses, process ids and generated names. Its measurements stay."""
    return with_rules(_RULES, text)


def _renumbered(pattern: re.Pattern[str], text: str) -> str:
    """Number in order of appearance: which one it was is noise, but whether two are the same is not."""
    seen: dict[str, int] = {}
    return pattern.sub(lambda match: f"{match[1]}{seen.setdefault(match[0], len(seen))}", text)


def _without_flags(match: re.Match[str]) -> str:
    """Each torch release passes its compiler other flags."""
    lead, compiler, arguments = match.groups()
    sources = _SOURCE_FILE.findall(arguments)
    is_command = sources and re.search(r"[ '][-/][A-Za-z]", arguments) and ": " not in arguments
    return " ".join((lead + compiler, *sources)) if is_command else match[0]
