"""Reduce a path to its file's name, and a source location to its file."""

import re

_PART = r"[^\s/\\'\"`<>()\[\]{}:,;|*?=]"
_ODD = r"(?:==|\*\*\*)(?=/\w)"  # ends a folder's name: base64 padding, or what CI masked
_START = r"(?:(?:\\{2,4}\?\\{1,2})?[A-Za-z]:[\\/]|\\\\|(?:\.{1,2}|~)[\\/]|/)"
_PATH = re.compile(
    # Quotes show where a path with spaces ends.
    rf"(?<=['\"]){_START}(?:{_PART}|[/\\=*]| \(x86\)| (?![/-])){{1,1000}}(?=['\"])"
    # Not the rest of a word or a URL, nor a closing tag, nor a division.
    rf"|(?:(?<![\w/\\.~)\]>*<+-])(?<!:(?=//))|(?<=<)(?=/\w{{1,99}}[/_])){_START}(?:{_PART}|[/\\]|{_ODD})+"
)
_SEARCH_FOLDER = re.compile(r"(?<![^\s'\"])(?:-[IL]|/I|/LIBPATH:)(?:/|[A-Za-z]:[\\/])[^\s'\"]*")
_FILE_SYSTEM = re.compile(
    r"^[^/]|^/(?:tmp|var|home|root|usr|opt|mnt|private|Users|Library|work\w*|build\w*|github|__w|dev/shm)/"
    r"|/(?:s?bin|lib(?:64)?|include|site-packages|\.?venv|\.cache|tmp)(?:/|$)|\.[A-Za-z]\w*(?:\.\d+){0,4}$"
)
_SOURCE = r"\.(?:py[xi]?|c|cc|cpp|cxx|cuh?|h|hh|hpp|inl|mm|rs|go|java|kt|[jt]sx?|cmake|txt|sh|mlir)"
_RELATIVE_FOLDERS = re.compile(
    rf"(?<![\w./\\-])(?:[\w.-]{{1,99}}[/\\]){{1,40}}(?=[\w.-]{{1,200}}{_SOURCE}\"?(?::\d|\(\d|, line))"
)
_LINE_NUMBER = re.compile(
    rf"({_SOURCE}\"?|<string>|<stdin>)(?::\d+(?::\d+)?\b|\(\d+(?:, ?\d+)?\)(?= ?:))|\b([Ll]ine) \d+\b"
    r"|(?<=Error: at )\d+:\d+(?=:)"  # Triton
)
_TEMPORARY_NAME = re.compile(
    r"""(?<![A-Za-z0-9])tmp(?:[a-z0-9][a-z0-9_]{7}|_(?=[a-z_]{0,6}\d)[a-z0-9_]{7}|\.[A-Za-z0-9]{10})
        (?![A-Za-z0-9])
    |^cc[A-Za-z0-9]{6}(?=\.(?:o|s|ltrans)\b)|^(?:pip|uv)-[a-z-]{1,20}-[a-z0-9_]{8}$|^\.tmp[A-Za-z0-9]{6}$
    |^torchinductor_[\w-]+$|^tmpxft_[0-9a-f_-]{17,30}""",
    re.X,
)
_PYTEST_FOLDER = re.compile(r"pytest-\d+|popen-gw\d+")
_PYTHON_ABI = re.compile(r"\.(?:cpython-\d{2,3}\w?-[\w-]{1,40}|cp\d{2,3}-win\w{1,10})(?=\.(?:so|pyd))")


def without_folders(text: str) -> str:
    if "/" in text or "\\" in text:
        text = _RELATIVE_FOLDERS.sub("", _PATH.sub(_file_name, _SEARCH_FOLDER.sub("<folder>", text)))
    return text


def without_places(text: str) -> str:
    """Without folders, line numbers and the made-up names of temporary files."""
    return _LINE_NUMBER.sub(r"\1\2", _PYTHON_ABI.sub("", without_folders(text)))


def _file_name(match: re.Match[str]) -> str:
    path = match[0].rstrip(".")
    parts = [part for part in re.split(r"[/\\]+", path) if part]
    if not parts or not _FILE_SYSTEM.search(path):
        return match[0]  # perhaps no file at all, but a graph's node such as /encoder/layer1/Conv
    name = parts[-1]
    if len(parts) > 1 and _PYTEST_FOLDER.fullmatch(parts[-2]):
        name = "<tmp>"  # tmp_path is named after the test
    return _TEMPORARY_NAME.sub("<tmp>", name) + match[0][len(path) :]
