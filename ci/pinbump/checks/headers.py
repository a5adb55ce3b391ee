"""The part of the abi check that asks whether the wheel has the headers that the project's C++ includes."""

import codecs
import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pinbump.checks.packages import Package
from pinbump.checks.sources import PROJECT, advisory_of, heading
from pinbump.model.outcomes import Advisory, Outcome, Place, TestResult
from pinbump.model.results import own_failure

CPP_SUFFIXES = (
    ".c",
    ".cc",
    ".cpp",
    ".cxx",
    ".cu",
    ".hip",
    ".mm",
    ".h",
    ".hh",
    ".hpp",
    ".hxx",
    ".cuh",
    ".inl",
)
_INCLUDE_FOLDERS = ("torch/include/torch/csrc/api/include/", "torch/include/")
_INCLUDE = re.compile(rb'#\s*include\s*[<"]((?:torch|ATen|c10|caffe2|THC?)/[^>"\n]+)[>"]')
_COMMENT = re.compile(rb"//[^\n]*|/\*.*?\*/", re.DOTALL)
_CONDITION = re.compile(rb"\s*#\s*(if|elif|endif)")
_TESTS_TORCH = re.compile(rb"__has_include|TORCH\w*_VERSION|#\s*if\s+0\b")


def includes_in(source: bytes) -> Iterator[tuple[str, int, bool]]:
    """Each of torch's headers, with its line and whether a test of torch guards it."""
    if not _INCLUDE.search(source):
        return
    source = source.removeprefix(codecs.BOM_UTF8)
    source = _COMMENT.sub(lambda comment: b"\n" * comment[0].count(b"\n"), source)
    open_conditions: list[bool] = []
    for number, line in enumerate(source.split(b"\n"), 1):
        condition, include = _CONDITION.match(line), _INCLUDE.match(line.lstrip())
        if include:
            yield include[1].decode(errors="replace"), number, any(open_conditions)
        elif condition:
            guarded = open_conditions.pop() if condition[1] != b"if" and open_conditions else False
            if condition[1] != b"endif":
                open_conditions.append(guarded or bool(_TESTS_TORCH.search(line)))


def judge_headers(projects: Mapping[Path, Sequence[str]], torch: Package) -> list[TestResult]:
    """`projects` holds the C++ files of each folder."""
    sources = []
    places: dict[tuple[str, Advisory | None], list[Place]] = defaultdict(list)
    for folder, files in projects.items():
        for file in files:
            sources.append(file)
            with contextlib.suppress(OSError):  # git lists a file until its removal is staged
                for header, line, guarded in includes_in((folder / file).read_bytes()):
                    places[header, Advisory.GUARDED if guarded else advisory_of(file)].append(
                        Place(file, line)
                    )

    in_wheel = set(torch.files)
    results = []
    for (header, advisory), where in places.items():
        key = (heading(PROJECT, advisory), header)
        if any(include_folder + header in in_wheel for include_folder in _INCLUDE_FOLDERS):
            results.append(TestResult(*key, Outcome.PASSED))
        elif not any(f"/{file}".endswith(f"/{header}") for file in sources):  # or the project has a copy
            failures = (own_failure(f"torch has no header {header}"),)
            results.append(TestResult(*key, Outcome.FAILED, failures, places=tuple(where), advisory=advisory))
    return results
