"""The ways in which a pin is written. A line is tried against SYNTAXES only if it passes HINTS, below."""

import re
from dataclasses import dataclass

from pinbump.pins.mentions import MentionKind
from pinbump.pins.names import COMPANIONS, PACKAGE
from pinbump.pins.text_file import TextFile

_VERSION = (
    r"\d{1,4}\.\d{1,4}(?:\.\*|(?:\.\d{1,4})?(?:(?:a|b|-?rc)\d{1,4})?(?:\.post\d{1,4})?(?:\.?dev\d{1,14})?)"
)
_BRANCH = r"release/\d{1,4}\.\d{1,4}"
_DATE = r"(?:\.?dev)?20\d{6}"
_COMMIT = r"[0-9a-f]{40}|(?=\d*[a-f])(?=[a-f]*\d)[0-9a-f]{7,39}"
_VARIABLE = r"(?:\$\{\{[\w. -]{1,80}\}\}|\$?\{[\w.]*\}|\$\(\w+\)|\$(?:env:)?\w+|%\w+%|%s)"
ANY_VARIABLE = re.compile(r"\$\{\{[^}]*\}\}|\$?\{[^}]*\}|\$\(\w+\)|\$\w+|%\w+%")
_SUFFIX = rf"""(?P<suffix>\.(?:dev)?(?:{_VARIABLE}|["'] *\+ *\w+))?"""
_END = r"(?![\w*]|[.-][\w{$%])"
VALUE = re.compile(rf"(?P<value>{_BRANCH}|v?{_VERSION}|{_DATE}|{_COMMIT}){_SUFFIX}{_END}", re.IGNORECASE)
_VALUE = VALUE.pattern

_Q = r"""(?:\\?["'])?"""
_GAP = r"[ \t\xa0]{0,40}"
_REQUIRED = (
    rf"(?:(?<![\w./-])|(?<=:-))(?P<package>{PACKAGE})(?:-[cg]pu)?(?:{_GAP}\[[\w, -]{{0,80}}\])?{_GAP}\(?"
)
_CONDA = rf"(?<![\w./-])(?P<package>(?-i:{PACKAGE}|libtorch))(?:-[cg]pu)?"
_CONDA_ITEM = rf"(?<!\S)- +(?:[\w-]+::)?{_CONDA} +=*"
_NAME = r"(?<![\w.-])(?:-D|--)?(?P<name>[A-Za-z_][\w.-]{0,80})"
_BOUND = rf"(?:[<>]=?|[~!]=){_GAP}(?:{_VERSION}|\d(?={_GAP},{_GAP}<=?{_GAP}\d\.))"
_FURTHER_BOUND = rf"{_GAP},{_GAP}(?:[<>]=?|[~!=]=){_GAP}(?:{_VERSION}|\d+)"
_RANGE = rf"(?P<value>{_BOUND}(?:{_FURTHER_BOUND}){{0,9}})"
_REPOSITORY = rf"(?<![\w.-])pytorch/(?P<repository>{PACKAGE}|{'|'.join(COMPANIONS)})(?:\.git)?"
_TYPE = r"(?:&(?:'static )?str|str|string|Final|Final\[str\])"
_ASSIGN = rf"{_Q}\]?(?:{_GAP}:{_GAP}{_TYPE})?{_GAP}(?::-|[:?]?=|:){_GAP}(?:&\w+ +)?f?{_Q}"
_FALLBACK = rf"(?:\$\{{\w+:?[-=]{_Q}|\$\{{\{{[\w. -]{{1,80}}\|\| *')?"
_TABLES = (
    rf"(?:(?<![\w./-])|(?<=dependencies\.))(?P<package>{PACKAGE})"
    r"(?: *= *\[(?=\s*\{)|\]\n)(?P<values>[^\[\]]{1,2000})"
)
_CLONE = r"(?:--branch|-b)[ =]"
_CONDA_BUILD = "the conda build after it changes with the version"


@dataclass(frozen=True)
class Syntax:
    """A pattern whose groups say what it found.

    One of `package`, `name` (a variable) and `repository` says whose version it is. `value` is the
    version, or `values` a list of them. `suffix` appends a nightly date that is kept elsewhere.
    """

    pattern: re.Pattern[str]
    kind: MentionKind | None = None  # None: the shape of the value tells
    lines: int = 1  # how many a match may span
    obstacle: str = ""
    is_requirement_check: bool = False
    item: re.Pattern[str] = re.compile(rf"""(?<=["' \[,\n]){_VALUE}""", re.IGNORECASE)  # of `values`


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE | re.ASCII)


# Where two match the same value, the earlier one counts.
SYNTAXES = (
    # torch==2.12.0   "torchvision==0.27.0.{NIGHTLY}"
    Syntax(_pattern(rf"{_REQUIRED}===?{_GAP}{_Q}(?=v?\d+\.){_VALUE}")),
    # torch==${TORCH_VERSION}.${NIGHTLY}
    Syntax(_pattern(rf"{_REQUIRED}=={_Q}(?P<value>{_VARIABLE}){_SUFFIX}"), "reference"),
    # f"{TORCH_VERSION}.{NIGHTLY}"
    Syntax(
        _pattern(rf"(?P<value>\$?\{{(?P<name>\w{{1,80}})\}})(?=\.\S{{0,40}}(?:nightly|date)){_SUFFIX}"),
        "reference",
    ),
    # torch>=2.6,<3
    Syntax(_pattern(rf"{_REQUIRED}{_RANGE}"), "range"),
    # Poetry, Pipenv and pixi: torch = "==2.12.0"   torch = {version = "2.12.0"}   torch = ">=2.6"
    Syntax(_pattern(rf"""{_REQUIRED}= *(?:\{{[^\n]{{0,200}}?version *= *["']=*|["']==?) *{_VALUE}""")),
    Syntax(
        _pattern(
            rf"""{_REQUIRED}= *(?:\{{[^\n]{{0,200}}?version *= *)?["'](?P<value>[<>~^][^"'\n]{{1,60}})"""
        ),
        "range",
    ),
    # Poetry: torch = [{version = "2.12.0", platform = "linux"}, …]   [tool.poetry.dependencies.torch]
    Syntax(_pattern(_TABLES), lines=12, item=_pattern(rf"""(?<!\w)version *= *["']=* *{_VALUE}""")),
    Syntax(
        _pattern(_TABLES),
        "range",
        lines=12,
        item=_pattern(r"""(?<!\w)version *= *["'](?P<value>[<>~^][^"'\n]{1,60})"""),
    ),
    # conda, with a build: pytorch=2.5.1=py3.11_cuda12.4_0
    Syntax(_pattern(rf"{_CONDA}==?{_VALUE}=\w"), obstacle=_CONDA_BUILD),
    Syntax(
        _pattern(rf"{_CONDA_ITEM}{_VALUE} +(?:py|cpu|cuda)[\w.*]* *(?:#|$)"),
        obstacle=_CONDA_BUILD,
    ),
    # conda: pytorch-gpu=2.5.1   - pytorch 2.5.*   "pytorch 2.5.*"   pytorch[version=2.5.1]
    Syntax(_pattern(rf"{_CONDA}(?<=pu){_GAP}={_GAP}{_Q}{_VALUE}")),
    Syntax(_pattern(rf"{_CONDA_ITEM}{_VALUE}(?: +\*\S*)? *(?:#|$)")),
    Syntax(_pattern(rf"""install [^\n]{{0,200}}?["'](?:[\w-]+::)?{_CONDA} +{_VALUE}["']""")),
    Syntax(_pattern(rf"{_CONDA}\[[^\]\n]{{0,80}}?version *= *{_Q}=*{_VALUE}")),
    Syntax(
        _pattern(r"(?<![\w./-])(?P<package>pytorch)-cuda *[= ]=? *(?P<value>\d+\.\d+)"),
        "toolkit",
        obstacle="this chooses conda's CUDA build: check that the new torch has one for it",
    ),
    # FROM pytorch/pytorch:2.12.0-cuda13.0-cudnn9-runtime
    Syntax(
        _pattern(rf"\bpytorch/(?P<package>pytorch):(?P<value>{_VERSION})"),
        obstacle="an image's tag also names CUDA and cuDNN versions, so choose the new tag by hand",
    ),
    # ARG PYTORCH_TAG=2.12.0-cuda13.0-cudnn9-devel
    Syntax(_pattern(rf"{_NAME}{_ASSIGN}{_FALLBACK}(?P<value>\d+\.\d+\.\d+)-cuda\d"), "image"),
    # TORCH_VERSION = "2.12.0"   pytorch-version: 2.12.0   ${TORCH_REF:-release/2.12}   pytorch=2.5
    Syntax(_pattern(rf"{_NAME}{_ASSIGN}{_FALLBACK}{_VALUE}")),
    # ENV TORCH_VERSION 2.12.0   set(TORCH_VERSION 2.12.0)   --torch-version 2.12.0
    Syntax(_pattern(rf"(?:\bENV +|\bset\( *|(?=--)){_NAME} +{_Q}{_VALUE}")),
    # os.environ.get("TORCH_VERSION", "2.12.0")
    Syntax(_pattern(rf"""(?:getenv|environ\.get|setdefault)\(["']{_NAME}["'], *["']{_VALUE}""")),
    # CMake refusing any other: if(NOT ${TORCH_VERSION} VERSION_EQUAL "2.12.0") message(FATAL_ERROR …
    Syntax(
        _pattern(
            rf"""\(NOT +"?(?:\$\{{)?{_NAME}\}}?"? +VERSION_EQUAL +{_Q}{_VALUE}"?\)\s+message\(FATAL_ERROR"""
        ),
        lines=2,
        is_requirement_check=True,
    ),
    # A workflow's input, whose `default:` is a few lines below its name.
    Syntax(
        _pattern(rf"{_NAME}: *\n(?: +(?:description|type|required):.*\n){{0,3}} +default: *{_Q}{_VALUE}"),
        lines=5,
    ),
    # torch: ["2.11.0", "2.12.0"], or the same as a block
    Syntax(
        _pattern(
            rf"{_NAME}{_Q} *[:=] *'?"
            rf"(?P<values>\[(?!\s*\{{)[^\]]{{1,900}}\]|\n(?: *(?:- *{_Q}[\w.+]+{_Q} *)?(?:#.*)?\n)+)"
        ),
        lines=30,
    ),
    # git+https://github.com/pytorch/vision.git@release/0.27   git clone -b v2.12.0 …/pytorch/pytorch
    Syntax(_pattern(rf"{_REPOSITORY}@{_VALUE}")),
    Syntax(_pattern(rf"{_CLONE}{_Q}{_VALUE}[^\n;&|]{{0,200}}?{_REPOSITORY}(?![\w/-])")),
    Syntax(_pattern(rf"{_REPOSITORY}{_Q} [^\n;|]{{0,200}}?(?:{_CLONE}|git checkout ){_Q}{_VALUE}")),
    # actions/checkout and CMake's FetchContent
    Syntax(
        _pattern(
            rf"{_REPOSITORY}{_Q} *\n(?: +(?:path|token|submodules):.*\n)? *(?:ref:|GIT_TAG) +{_Q}{_VALUE}"
        ),
        lines=3,
    ),
    # torch-2.12.0%2Bcpu-cp311-….whl
    Syntax(
        _pattern(
            rf"(?<![\w-])(?P<package>{PACKAGE})-(?P<value>{_VERSION})(?:(?:\+|%2B)[\w.]+)?-(?:cp|py)\S{{1,99}}\.whl"
        ),
        obstacle="a wheel's tags and hash change with its version, so choose the new wheel by hand",
    ),
    # libtorch-shared-with-deps-2.12.0%2Bcpu.zip
    Syntax(
        _pattern(rf"\blib(?P<package>torch)-[\w-]{{1,60}}-(?P<value>{_VERSION})(?:(?:\+|%2B)[\w.]+)?\.zip")
    ),
    # TORCH_CHANNEL = "test"
    Syntax(
        _pattern(
            rf"(?<![\w.-])(?P<name>(?:(?:py)?torch[_-]?)?channel){_ASSIGN}{_FALLBACK}(?P<value>nightly|test|release)(?![\w/.-])"
        ),
        "channel",
    ),
    # https://download.pytorch.org/whl/nightly/cpu
    Syntax(
        _pattern(
            r"download[\w-]{0,9}\.(?P<package>pytorch)\.org/(?:whl|libtorch)"
            r"(?P<value>/nightly|/test|)(?![\w-]|/(?:nightly|test)\b|/[${%][^/\s]{0,30}channel)"
        ),
        "index",
    ),
)

# Lock files name a package and its version on separate lines.
LOCKED = _pattern(
    rf"""(?:name *[=:] *"?|")(?P<package>{PACKAGE})"?"""
    rf"""(?:: *\{{[^{{}}]{{0,20000}}?|\s+)"?version"? *[=:] *"?=*(?P<value>{_VERSION})"""
)
# In a comment, a branch often stands alone.
LONE_BRANCH = _pattern(rf"(?<![\w/-])(?P<value>{_BRANCH}){_END}")

# Syntaxes are tried only on lines where one of these is found, in lower case. That is what makes a scan
# fast: each starts with a literal, and the first passes over `torch.add`, `torch::` and `import torch`.
HINTS = (
    re.compile(rb"torch(?<!executorch)(?:\.org/[wl]|/(?<=pytorch/)|(?!\.(?!git|ver)|::)[^\n]{0,200}?[=:\d])"),
    re.compile(rb"channel\W{1,6}(?:test|release)"),
    re.compile(rb"dependencies\.torch"),
    re.compile(rb"nightly"),
    re.compile(rb"release/\d"),
)

# Such a line must also hold something like a value, or open a match that runs on to the lines below.
SOME_VALUE = _pattern(r"\d\.\d|[0-9a-f]{7}|[{$%]|/whl|/libtorch|channel")
RUNS_ON = _pattern(
    r"""^[\s"'-]*[\w.-]+["']? *(?:: *(?:#.*)?$|[:=] *\[[^\]]*$)|pytorch/[\w.]+["']? *$|VERSION_EQUAL"""
    r"|dependencies\.\w+\]$"
)

_SHAPES: tuple[tuple[re.Pattern[str], MentionKind], ...] = (
    (_pattern(_BRANCH), "branch"),
    (_pattern(_DATE), "date"),
    (_pattern(r"\d+\.\d+\.\*"), "series"),
    (_pattern(_VERSION), "version"),
    (_pattern(f"v{_VERSION}"), "tag"),
    (_pattern(_COMMIT), "commit"),
)


def kind_of(value: str) -> MentionKind | None:
    return next((kind for shape, kind in _SHAPES if shape.fullmatch(value)), None)


def with_constants(text: str, source: TextFile) -> str:
    """The text with each variable replaced by the constant that its file gives it, if that gives just one."""

    def value_of(variable: re.Match[str]) -> str:
        name = re.escape(variable_in(variable[0]))
        assigned = set(re.findall(rf"""(?m)(?<![\w{{$]){name} *[:?]?[=:] *["']?([^\s"']+)""", source.view))
        is_constant = name and len(assigned) == 1 and re.fullmatch(r"[\w.:/-]+", min(assigned))
        return str(min(assigned)) if is_constant else variable[0]

    return ANY_VARIABLE.sub(value_of, text)


def variable_in(text: str) -> str:
    """The name in `${NAME}`, `.dev{NAME}` or `${{ env.NAME }}`."""
    names = re.findall(r"[A-Za-z_][\w-]*", re.sub(r"^\.dev|%s", "", text))
    return str(names[-1]) if names else ""
