"""Blank what differs between two runs of one failure. Each rule is for a kind of noise.

A rule must be narrow: left in, noise raises a false alarm, but a rule that is too wide hides a regression.
Every pattern starts at a literal or a word's edge and has bounded repeats, so time is linear.
"""

import re

from pinbump.causes.measurements import without_measurements
from pinbump.causes.paths import without_places
from pinbump.causes.terminal import squeezed

_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_KINDS = {
    "timestamps": (
        (rf"\b\d{{4}}[-/]\d\d[-/]\d\d[T _]{_CLOCK}(?:Z|[+-]\d\d:?\d\d)?", "<date>"),
        (rf"\b([IWEF])\d{{3,8}} {_CLOCK}(?: {{1,9}}\d+\b)?", r"\1 <date>"),
        (r"\b(?:\d\d-\d\d |[A-Z][a-z]{2} [ \d]\d )?(?<![:\d])\d?\d:\d\d:\d\d(?:[.,]\d{1,9})?(?!:?\d)", "<date>"),
        (r"(?<![A-Za-z\d])20\d\d[-_]?\d\d[-_]?\d\d[-_T]\d\d[-_]?\d\d[-_]?\d\d(?!\d)", "<date>"),
    ),
    "addresses": (
        # Eight digits or fewer may be a status code, unless the text calls it an address.
        (r"\b0x[0-9a-fA-F]{9,16}\b", "<address>"),
        (r"\b(at|address|addr|pointer|ptr|pc)([ =:]{1,2})0x[0-9a-fA-F]{5,8}\b", r"\1\2<address>"),
        (r"(<[\w.]{1,99} [^<>\n]{0,200}\bid=)'?\d{6,20}'?", r"\1<address>"),
        (r"(?<![\w.])(?<!version )(?<!==)(?:\d{1,3}\.){3}\d{1,3}(\]?:\d{1,5}|', \d{1,5}(?=\)))", "<host>"),
        (r"(?<![\w.])(?:127|10|172|192)(?:\.\d{1,3}){3}(?![\w]|\.\d)(?<!\.0\.0\.0)", "<host>"),
        (r"(localhost|\[[0-9a-f:]{0,40}:[0-9a-f]{0,4}\]):\d{2,5}\b", "<host>"),
        (r"(?i)\b(port[ =:]{1,2})\d{4,5}\b", r"\1<n>"),
    ),
    "process and worker ids": (
        (r"(?i)\b(p?pid(?:\(s\))?|tid|thread(?: id)?|process(?:es)?|worker(?: process)?|local_rank)"
         r"([ =:#-]{1,3})\d+(?:, \d+){0,99}\b", r"\1\2<n>"),
        (r"(?i)\[(rank ?)\d+\]", r"[\1<n>]"),
        (r"\b(gw|GPU |SeqNum=|seq_?id[=:] ?)\d+\b", r"\1<n>"),
        (r"\b([VDIWEF]/[\w.]{1,40} {0,9}\() {0,9}\d+\)", r"\1<n>)"),
        (r"==\d+==", "==<n>=="),
    ),
    "hashes and generated names": (
        (r"(?i)(?<![a-z0-9])[0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}(?![a-z0-9])", "<hash>"),
        (r"(?<![A-Za-z0-9])(?<!\d\.)(?!(?:b?f(?:16|32|64)){3})(?=\d{0,99}[a-f])(?=[a-f]{0,99}\d)[0-9a-f]{12,128}(?![A-Za-z0-9])",
         "<hash>"),
        (r"(?<![A-Za-z0-9])(?=[a-z]{0,51}[2-7])[a-z2-7]{51,52}(?![A-Za-z0-9])", "<hash>"),
        (r"\btorch_\d+_\d{4,}(?:_\d+)?\b", "torch_<n>"),
        (r"\b((?:triton|cpp)_(?:[a-z]{3}_)?fused_\w{0,500}?)\d+\b", r"\1<n>"),
        (r"(<eval_with_key>\.|__compiled_fn_|__resume_at_|<ipython-input-)[\d_]+", r"\1<n>"),
    ),
    # Classes move between a package's private modules.
    "module of an exception": (
        (r"(?<![\w.])(\w{1,60}\.)(?:\w{1,60}\.){0,9}(?=[A-Z]\w{0,99}:)(?<=\.)", r"\1"),
    ),
}  # fmt: skip
_RULES = tuple((re.compile(pattern), blank) for rules in _KINDS.values() for pattern, blank in rules)

_BUILD_TAG = (
    r"(?:(?:a|b|rc)\d+)?(?:\.dev\d{8}(?:\+[\w.]{0,40}\w)?|\+(?:cpu|cu\d|rocm|xpu|git)(?:[\w.]{0,40}\w)?)"
)
_TAGGED_VERSION = re.compile(rf"(?<![\w.])\d+\.\d+\.\d+{_BUILD_TAG}")
_TORCH_VERSION = re.compile(
    r"(?i)\b(?:py)?torch(?:\.__version__)?(?: version)?(?: is)?[ :=('-]{1,3}(\d+\.\d+\.\d+(?:rc\d+)?)(?!\.?\d)"
)
_REQUIREMENT = re.compile(
    r"(?i)(?:[<>~!]=? ?|\b(?:require[sd]?|needs?|since|at least|removed in|deprecated in|(?:built|compiled) \w+)"
    r"(?: (?:py)?torch)?(?: version)?[ :=]{1,2})$"
)
_NAME = r"""(?:'[^'\n]{0,300}'|"[^"\n]{0,300}"|[A-Za-z_][\w.:]{0,300}|<[^<>\n]{1,300}>)"""
_SET = re.compile(rf"\{{({_NAME}(?:, {_NAME}){{1,999}})\}}")
_DEVICE = re.compile(r"\b(cuda:|xpu:)(\d+)\b")


def without_noise(text: str, torch_version: str = "") -> str:
    text = _without_torch_version(without_places(text), torch_version)
    for pattern, blank in _RULES:
        text = pattern.sub(blank, text)
    text = _renumbered(_DEVICE, without_measurements(text))
    text = _SET.sub(lambda match: "{" + ", ".join(sorted(re.findall(_NAME, match[1]))) + "}", text)
    return squeezed(text)


def _without_torch_version(text: str, version: str) -> str:
    """A version that the text asks for stays; the one that it found installed goes."""

    def blank(match: re.Match[str]) -> str:
        start = match.start(match.lastindex or 0)
        if _REQUIREMENT.search(match.string[max(0, start - 40) : start]):
            return match[0]
        return match.string[match.start() : start] + "<torch>"

    text = _TAGGED_VERSION.sub(blank, text)
    if not version:
        return _TORCH_VERSION.sub(blank, text)
    own = "|".join(map(re.escape, (version, version.partition("+")[0])))
    return re.sub(rf"(?<![\d.])(?:{own})(?!\w|\.\d)", blank, text)


def _renumbered(pattern: re.Pattern[str], text: str) -> str:
    """Number in order of appearance: which one it was is noise, but whether two are the same is not."""
    seen: dict[str, int] = {}
    return pattern.sub(lambda match: f"{match[1]}{seen.setdefault(match[0], len(seen))}", text)
