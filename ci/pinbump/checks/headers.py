"""The part of the abi check that asks whether the project's C++ can include the wheel's headers."""

import codecs
import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from pinbump.checks.packages import Package
from pinbump.checks.sources import PROJECT, advisory_of, heading
from pinbump.model.outcomes import Advisory, Outcome, Place, TestResult
from pinbump.model.results import own_failure
from pinbump.util.decoding import decode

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
BUILD_SUFFIXES = ("CMakeLists.txt", ".cmake", "setup.py", "build.py", "Makefile", "meson.build")
_INCLUDE_FOLDERS = ("torch/include/torch/csrc/api/include/", "torch/include/")
_INCLUDE = re.compile(rb'#\s*include\s*[<"]((?:torch|ATen|c10|caffe2|THC?)/[^>"\n]+)[>"]')
_COMMENT = re.compile(rb"//[^\n]*|/\*.*?\*/", re.DOTALL)
_CONDITION = re.compile(rb"\s*#\s*(if|elif|endif)")
_TESTS_TORCH = re.compile(rb"__has_include|TORCH\w*_VERSION|#\s*if\s+0\b")
_STANDARD = re.compile(r"(?:CXX_STANDARD\s+\"?|[-/_]std[=:](?:c|gnu)\+\+)(1[147z]|2[036ab])\b")
_DRAFT_STANDARDS = {"1z": "17", "2a": "20", "2b": "23"}
_REFUSES_STANDARD = re.compile(rb"__cplusplus < 20(\d\d)\d\dL\)*\s*#\s*error")
_LINKS_TORCH = re.compile(r"target_link_libraries\s*\([^)]*\s\"?(\$\{TORCH_LIBRARIES\}|torch)[\s\")]")
_CMAKE_CONFIG = "torch/share/cmake/Torch/TorchConfig.cmake"
_MOST_INCLUDE_STEPS = 4  # torch's headers test the standard near the top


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
    """`projects` holds the C++ files and build files of each folder."""
    sources, builds = [], []
    places: dict[tuple[str, Advisory | None], list[Place]] = defaultdict(list)
    for folder, files in projects.items():
        for file in files:
            with contextlib.suppress(OSError):  # git lists a file until its removal is staged
                if file.endswith(BUILD_SUFFIXES):
                    builds.append((file, decode((folder / file).read_bytes())))
                    continue
                sources.append(file)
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
            namesakes = [file for file in in_wheel if file.endswith(f"/{header.rpartition('/')[2]}")]
            advice = "Keep a copy of what the project needs from it."
            if len(namesakes) == 1:
                advice = f"See whether <{namesakes[0].rpartition('include/')[2]}> does the same."
            results.append(
                TestResult(
                    *key, Outcome.FAILED, failures, places=tuple(where), advisory=advisory, advice=advice
                )
            )
    included = {
        header: where for (header, advisory), where in places.items() if advisory is not Advisory.GUARDED
    }
    return results + list(_judge_standards(builds, included, torch))


def _judge_standards(
    builds: list[tuple[str, str]], included: Mapping[str, list[Place]], torch: Package
) -> Iterator[TestResult]:
    """A result for each build file that chooses a C++ standard, above sources that include torch."""
    for file, text in builds:
        chosen = [
            (int(_DRAFT_STANDARDS.get(found, found)), Place(file, number))
            for number, line in enumerate(text.split("\n"), 1)
            for found in _STANDARD.findall(line.partition("#")[0])
        ]
        folder = file.rpartition("/")[0]
        folder = (
            "" if file.endswith(".cmake") or not folder else f"{folder}/"
        )  # another file includes a .cmake
        headers = [
            name for name, where in included.items() if any(at.file.startswith(folder) for at in where)
        ]
        if not chosen or not headers:
            continue
        key, needed = (
            (heading(PROJECT, advisory_of(file)), f"the C++ standard of {file}"),
            _least_standard(torch, headers),
        )
        too_old = [(standard, place) for standard, place in chosen if standard < needed]
        if not too_old:
            yield TestResult(*key, Outcome.PASSED)
            continue
        # The file may choose between standards, and CMake raises that of a target which links `torch`.
        is_raised = _LINKS_TORCH.search(text) and b"INTERFACE cxx_std" in _read(torch, _CMAKE_CONFIG)
        is_sure = len(too_old) == len(chosen) and not is_raised and not file.endswith(".cmake")
        yield TestResult(
            *key,
            Outcome.FAILED,
            (own_failure(f"the build chooses C++{too_old[0][0]}, and torch's headers need C++{needed}"),),
            places=tuple(place for _, place in too_old),
            advisory=advisory_of(file) or (None if is_sure else Advisory.LIKELY),
            advice=f"Choose C++{needed}.",
        )


def _least_standard(torch: Package, included: Iterable[str]) -> int:
    """The year of the oldest standard that these headers and those that they include accept, or 0."""
    headers, seen, years = set(included), set(), [0]
    for _ in range(_MOST_INCLUDE_STEPS):
        seen |= headers
        texts = [_read(torch, folder + each) for each in headers for folder in _INCLUDE_FOLDERS]
        years += [int(year) for text in texts for year in _REFUSES_STANDARD.findall(text)]
        if max(years):
            break
        headers = {name.decode() for text in texts for name in _INCLUDE.findall(text)} - seen
        headers = {name for name in headers if not name.startswith("ATen/ops/")}  # thousands, all generated
    return max(years)


def _read(torch: Package, file: str) -> bytes:
    try:
        return (torch.site / file).read_bytes()
    except OSError:
        return b""
