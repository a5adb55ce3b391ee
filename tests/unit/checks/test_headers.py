"""The headers that a project's C++ includes."""

from pathlib import Path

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
