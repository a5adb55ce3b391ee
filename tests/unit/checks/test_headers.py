"""The headers that a project's C++ includes."""

from pathlib import Path

import pytest

from pinbump.checks.headers import includes_in, judge_headers
from pinbump.checks.packages import Package
from pinbump.model.outcomes import Advisory

SOURCE = b"""\xef\xbb\xbf#include <ATen/Gone.h>\r
// #include <ATen/Commented.h>
/*
#include <ATen/Commented.h>
*/
#ifndef MINE_H
  #  include "c10/util/Kept.h"
#if __has_include(<ATen/Maybe.h>)
#include <ATen/Maybe.h>
#else
#include <ATen/Other.h>
#endif
#include <torch/torch.h>
#include <vector>
#include <c10/Copied.h>
#endif
"""


def test_includes_come_with_their_lines_and_guards():
    assert list(includes_in(SOURCE)) == [
        ("ATen/Gone.h", 1, False),
        ("c10/util/Kept.h", 7, False),
        ("ATen/Maybe.h", 9, True),
        ("ATen/Other.h", 11, True),
        ("torch/torch.h", 13, False),
        ("c10/Copied.h", 15, False),
    ]


def test_a_header_fails_if_neither_the_wheel_nor_the_project_has_it(tmp_path):
    (tmp_path / "op.cu").write_bytes(SOURCE)
    in_wheel = ("torch/include/c10/util/Kept.h", "torch/include/torch/csrc/api/include/torch/torch.h")
    files = ["op.cu", "portable/c10/Copied.h"]

    results = judge_headers({tmp_path: files}, Package("torch", "2.12.0", Path(), in_wheel))

    assert [result.name for result in results if result.passed] == ["c10/util/Kept.h", "torch/torch.h"]
    failed = {result.name: result.advisory for result in results if not result.passed}
    assert failed == {"ATen/Gone.h": None, "ATen/Maybe.h": Advisory.GUARDED, "ATen/Other.h": Advisory.GUARDED}


@pytest.mark.parametrize(
    ("file", "text", "header", "expected"),
    [
        ("CMakeLists.txt", "\nset(CMAKE_CXX_STANDARD 17)", "torch/extension.h", "blocks"),
        ("setup.py", "\nflags = ['-std=c++17']", "torch/extension.h", "blocks"),
        ("setup.py", "\nflag = '-std=c++20' if NEW else '-std=c++17'", "torch/extension.h", "likely"),
        (
            "CMakeLists.txt",
            "\nset(CMAKE_CXX_STANDARD 17)\ntarget_link_libraries(a torch)",
            "ATen/ATen.h",
            "likely",
        ),
        ("CMakeLists.txt", "# set(CMAKE_CXX_STANDARD 17)\nset(CMAKE_CXX_STANDARD 20)", "ATen/ATen.h", None),
        ("CMakeLists.txt", "set(CMAKE_CXX_STANDARD 17)", "torch/stable.h", None),
        ("other/CMakeLists.txt", "set(CMAKE_CXX_STANDARD 17)", "ATen/ATen.h", None),
    ],
)
def test_a_standard_that_the_headers_refuse_is_found(tmp_path, file, text, header, expected):
    wheel = {
        "torch/include/torch/extension.h": "#include <ATen/ATen.h>",
        "torch/include/torch/stable.h": "",
        "torch/include/ATen/ATen.h": "#if (!defined(_MSVC_LANG) && __cplusplus < 202002L)\n#error C++20",
        "torch/share/cmake/Torch/TorchConfig.cmake": "target_compile_features(torch INTERFACE cxx_std_20)",
    }
    own = {file: text, "op.cpp": f"#include <{header}>"}
    for name, contents in (wheel | own).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(contents)
    results = judge_headers({tmp_path: list(own)}, Package("torch", "2.16.0", tmp_path, tuple(wheel)))
    failed = [(test.advisory or "blocks", str(*test.places)) for test in results if not test.passed]
    assert failed == ([(expected, f"{file}:2")] if expected else [])
