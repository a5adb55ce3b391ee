"""Reduce a path to its file's name, and a source location to its file."""

import re

_PART = r"[^\s/\\'\"`<>()\[\]{}:,;|*?=]"
_START = r"(?:[A-Za-z]:[\\/]|\\\\|(?:\.{1,2}|~)[\\/]|/)"
_PATH = re.compile(
    # Quotes show where a path with spaces ends.
    rf"(?<=['\"]){_START}(?:{_PART}|[/\\]| (?![/-])){{1,1000}}(?=['\"])"
    rf"|(?:(?<![\w/\\.~)\]>*<+-])(?<!:(?=//))|(?<=\s-[ILo])|(?<=<)(?=/\w{{1,99}}[/_])){_START}(?:{_PART}|[/\\])+"
)
_SYSTEM_ROOT = re.compile(
    r"[^/]|/(?:tmp|var|home|root|usr|opt|mnt|private|Users|Library|work\w*|build\w*|github|__w|srv|run|data"
    r"|scratch|nix|bin|lib\w*|app|dev/shm)/"
)
_SOURCE = r"\.(?:py[xi]?|c|cc|cpp|cxx|cuh?|h|hh|hpp|inl|mm?|rs|go|java|kt|[jt]sx?|cmake|txt|sh|mlir|S)"
_RELATIVE_SOURCE = re.compile(
    rf"(?<![\w./\\-])(?:[\w.-]+[/\\]){{1,40}}(?=[\w.-]+{_SOURCE}\"?(?::\d|\(\d|, line))"
)
_LINE_NUMBER = re.compile(rf"({_SOURCE}\"?)(?::\d+(?::\d+)?\b|\(\d+(?:, ?\d+)?\)|,? line \d+)")
_TEMPORARY_NAME = re.compile(
    r"(?<![A-Za-z0-9])tmp(?:[a-z0-9][a-z0-9_]{7}|_(?=[a-z_]{0,6}\d)[a-z0-9_]{7}|\.[A-Za-z0-9]{10})(?![A-Za-z0-9])"
    r"|^cc[A-Za-z0-9]{6}(?=\.(?:o|s|ltrans))|^(?:pip|uv)-[a-z-]{1,20}-[a-z0-9_]{8}$|^\.tmp[A-Za-z0-9]{6}$"
    r"|^torchinductor_[\w-]+$"
)
_PYTEST_FOLDER = re.compile(r"pytest-\d+|popen-gw\d+")
_PYTHON_ABI = re.compile(r"\.(?:cpython-\d+\w?-[\w-]{1,40}|cp\d+-win\w{1,10})(?=\.(?:so|pyd))")


def without_folders(text: str) -> str:
    if "/" in text or "\\" in text:
        text = _RELATIVE_SOURCE.sub("", _PATH.sub(_file_name, text))
    return text


def without_places(text: str) -> str:
    """Without folders, line numbers and the made-up names of temporary files."""
    return _LINE_NUMBER.sub(r"\1", _PYTHON_ABI.sub("", without_folders(text)))


def _file_name(match: re.Match[str]) -> str:
    path = match[0].rstrip(".")
    parts = [part for part in re.split(r"[/\\]+", path) if part]
    if not parts:
        return match[0]
    name = parts[-1]
    if "." not in name and not _SYSTEM_ROOT.match(path) and "site-packages" not in parts:
        return match[0]  # not a file, but perhaps a graph node such as /encoder/layer1/Conv
    if len(parts) > 1 and _PYTEST_FOLDER.fullmatch(parts[-2]):
        name = "<tmp>"  # tmp_path is named after the test
    return _TEMPORARY_NAME.sub("<tmp>", name) + match[0][len(path) :]
