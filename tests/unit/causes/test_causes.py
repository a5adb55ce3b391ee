"""What a cause keeps and what it drops. Every message here was written for these tests."""

import pytest

from pinbump.causes import cause_of
from pinbump.model.outcomes import Failure

BASE32 = "c" + "a2b3c4d5e6f7g" * 3 + "abcdefghijkl"
CLOSE = (
    "AssertionError: Tensor-likes are not close!\n\nMismatched elements: {}\n"
    "Greatest absolute difference: {} at index {} (up to {} allowed)"
)
COMPILE = "CppCompileError: C++ compile error\n\nCommand:\ng++ /tmp/a/k.cpp {}\n\nOutput:\n{}"
ADVISED = "RuntimeError: the graph has a cycle between two nodes. {}"
QUOTED = 'Caught in worker.\nTraceback (most recent call last):\n  File "d.py", line 3, in f\n    {}\n{}'

# A template, and two ways to fill it in.
NOISE = [
    ("OSError: {}/libops.so: undefined symbol: _ZN2at3addE", "/opt/a/lib", "/srv/b"),
    ("No such file: '{}/w.pt'", "/home/an ne/x", "/tmp/q"),
    ("cannot open {}\\w.pt", "C:\\a\\b", "D:\\c"),
    ("cannot open '/tmp/{}.pt2'", "tmpab_3kq9z", "tmpzzzzyyyy"),
    ("Is a directory: '/tmp/pytest-of-u/{}'", "pytest-1/test_a0", "pytest-7/popen-gw2/test_b0"),
    ("cannot start {}/bin/python", "/nfs/envs/a", "/opt/b"),
    ("check failed at {}", "aten/src/Ops.cpp:12", "/build/aten/src/Ops.cpp:907"),
    ("{}: error C2065: 'x'", "k.cpp(12)", "k.cpp(40,2)"),
    ("CompilationError: at {}:\nx = load(p)", "3:4", "19:8"),
    ("bad _C.{}.so", "cpython-310-x86_64-linux-gnu", "cpython-313-aarch64-linux-gnu"),
    ("<Node object at {}> has no users", "0x7f00aa10bb20", "0x10a2c0"),
    ("cannot load {}.so", BASE32, BASE32.replace("a", "z")),
    ("cannot load libgomp-{}.so.1", "0a1b2c3d", "99887766"),
    ("k.c:(.text+{}): undefined reference to `f'", "0xa", "0x1f4"),
    ("test failure: thread '{}' panicked at a.rs:1:1:", "one", "two"),
    ("out of resource: registers, required: {}, hardware limit: 255", "300", "512"),
    ("container {} is gone", "0123456789ab", "fedcba987654"),
    ("job {} lost", "123e4567-e89b-12d3-a456-426614174000", "00000000-1111-2222-3333-444444444444"),
    ("{} link is down", "2031-01-02T03:04:05.678Z", "2031-11-12 13:14:15,161"),
    ("E{} runner.py:9] link is down", "0102 03:04:05.000001 771", "1112 13:14:15.900000 12"),
    ("{}ValueError: no data", "[rank0]: ", "[rank13]: "),
    ("worker (pid {}) exited with code 3", "12", "99812"),
    ("cannot reach {}", "10.0.0.4:4001", "192.168.7.1:52"),
    ("gave up after {}", "3.5 s", "812 ms"),
    (
        "k.cu:3: {} Assertion `i < n` failed.",
        "block: [1,0,0], thread: [2,0,0]",
        "block: [9,0,0], thread: [7,0,0]",
    ),
    ("GPU out of memory. Wanted {}", "2.00 GiB.", "512 bytes. Process 7 holds 1.25 GiB."),
    ("got tensor([{}], dtype=torch.float16)", "0.5, -1.25", "1.0e-03,\n  2.0e+04"),
    ("assert f(tensor([[{}]]))", "0.1],\\n [0.2...n [0.3", "0.7],\\n [-0... 0.9"),
    ("assert [{}] == []", "0.1234567...7654321", "-0.98765...12345"),
    ("assert {} < 0.001", "0.0123456", "1.9000001"),
    ("outputs differ: max_diff={}", "0.5", "0.12"),
    ("error {} is too large", "0.75", "1.182"),
    ("missing: {{{}}}", "'a::b', 'c::d'", "'c::d', 'a::b'"),
    ("'{0}' was not declared; {0} = x", "tmp3", "tmp41"),
    ("FakeTensor(..., size=({}, 3)) is not contiguous", "s0", "s77"),
    ("triton_poi_fused_add_{} failed", "0", "12"),
    ("Node aten_view_copy_default{} is not quantized", "", "_14"),
    ("cannot pickle {}.<locals>.Net", "test_a", "TestB.test_c"),
    ("torch.{}OutOfMemoryError: full", "cuda.", ""),
    ("unsupported on torch {}", "2.11.0", "2.13.0.dev20260520+cpu"),
    ("{}error: no such op", "", "\x1b[1m"),
    ("no member named {}", "'f'", "\u2018f\u2019"),
    ("pass 'A' failed after the following passes: {}", "['B']", "['B', 'C']"),
    ("bad index\nException raised from f at a.cpp:1 (most recent call first):\nframe #0: {}", "g()", "h()"),
    (ADVISED, "Consider breaking it.", "If you meant that, use a loop. See https://example.org/cycles."),
    (ADVISED, "", "\n  Hint: Break it. That is easy."),
    ("AttributeError: no attribute 'sise'.{}", "", " Did you mean: 'size'?"),
    (COMPILE.format("{}", "k.cpp:1:2: error: no f"), "-O2 -I/a/b", "-O3 -std=c++20 -D NEW"),
    (COMPILE.format("-O2", "{}k.cpp:1:2: error: no f"), "", "v.h:3:1: warning: unused\n  3 | int a;\n"),
    (QUOTED.format("{}", "KeyError: 'k'"), "a = d[k]", "return d[k]"),
]

SIGNAL = [
    ("{}: bad input", "ValueError", "TypeError"),
    ("{}.Error: bad input", "csv", "zlib"),
    ("no lowering for torch.ops.aten.{}.Tensor: giving up", "add", "sub"),
    ("expected {}", "torch.int8", "torch.int32"),
    ("no kernel for {}", "s8", "s32"),
    ("no kernel gemm_{}", "f16f16f32f32", "f32f32f32f32"),
    ("shape {} is invalid", "[2, 3]", "[3, 2]"),
    ("shape {{{}}} is invalid", "2, 3", "3, 2"),
    ("cannot view Tensor({})", "2, 3", "2, 4"),
    ("cannot view tensor({})", "2, 3", "2, 4"),
    ("torch.mm({}) failed", "2, 3", "4, 5"),
    ("expected [input of rank {}]", "3", "4"),
    ("expected {} bytes", "4", "8"),
    ("cannot take x[{}]", "10:20:30", "10:20:40"),
    ("undefined symbol: {}", "_ZN3c104impl3abcEv", "_ZN3c104impl3abdEv"),
    ("exit code {}", "1", "139"),
    ("exit code {}", "0xC0000005", "0xC0000409"),
    ("exit code {}", "0xffffffffc0000005", "0xffffffffc0000409"),
    ("worker 3 killed by signal {}", "9", "11"),
    ("bad number of processes: {}", "0", "9"),
    ("No such file: '/tmp/x/{}'", "resnet18.pt", "resnet50.pt"),
    ("No such file: '/tmp/x/{}'", "tmp_weights.pt", "tmp_outputs.pt"),
    ("fatal error: {}/ops.h: No such file", "ATen/cuda", "ATen/cpu"),
    ("libnccl.so.{}: cannot open", "2", "3"),
    ("node /encoder/{}/Conv is not supported", "layer1", "layer2"),
    ("404 for https://example.org/{}/config.json", "a", "b"),
    ("cannot load org/{}", "model-a", "model-b"),
    ("needs TensorRT {}", "10.3.0.26", "10.4.0.26"),
    ("requires torch>={}", "2.12.0", "2.13.0"),
    ("requires torch {}", "2.12.0", "2.13.0"),
    ("different opset: {}", "1.0", "1.1"),
    ("assert '{}' == '2.10'", "2.11", "2.12"),
    ("assert {} == 1", "2", "3"),
    ("assert {} == 1.0", "0.5", "0.25"),
    ("clamp(min=0.0, max={}) is not supported", "1.0", "6.0"),
    ("got tensor([1.0, {}])", "2.0", "nan"),
    ("got tensor([1.0], dtype=torch.{})", "float16", "bfloat16"),
    ("got tensor({})", "[1.0]", "[[1.0]]"),
    ("found cuda:0 and {}", "cuda:1", "cuda:0"),
    ("Could not guard on {}", "Eq(s0, s1)", "Eq(s0, s0)"),
    ("triton_poi_fused_{}_0 failed", "add", "mul"),
    ("{} out of memory. Wanted 2 GiB.", "CUDA", "MPS"),
    ("bad ratio\nat most 1:{}", "2", "3"),
    ('failed\nFile "a.py", line 1, in f KeyError: {}', "1", "2"),
    ("bad value\nat index ({})", "0, 1", "4, 4"),
    (CLOSE.format("1 / 8 (12.5%)", "{}", "(0,)", "1e-05"), "0.5", "nan"),
    (CLOSE.format("1 / 8 (12.5%)", "0.5", "(0,)", "{}"), "1e-05", "0.001"),
    (CLOSE.format("1 / {} (12.5%)", "0.5", "(0,)", "1e-05"), "8", "9"),
    ("Please report a bug about {}", "export", "inductor"),
    ("ImportError: Missing backend. If you want {}, enable it.", "Vulkan", "Metal"),
    (ADVISED, "Consider a lowering for aten.roll.", "Consider a lowering for aten.flip."),
    (ADVISED, "If you need it, install onnx.", "If you need it, install scipy."),
    (COMPILE.format("-O2", "k.cpp:1:2: error: expected ';'\n  1 | {}\n    | ^"), "f(a)", "g(b)"),
    ("Command '['git', '{}']' returned non-zero exit status 1.", "--fetch", "--push"),
    (QUOTED.format("{}", "AssertionError"), "assert a", "assert b"),
    ("java.lang.NullPointerException\n\tat a.B.{}(B.java:3)", "load", "save"),
]


def key(message: str, version: str = "") -> str:
    return cause_of(Failure(message), version).key


@pytest.mark.parametrize(("template", "a", "b"), NOISE)
def test_noise_is_dropped(template: str, a: str, b: str) -> None:
    assert key(template.format(a)) == key(template.format(b))


@pytest.mark.parametrize(("template", "a", "b"), SIGNAL)
def test_different_causes_stay_apart(template: str, a: str, b: str) -> None:
    assert key(template.format(a)) != key(template.format(b))


def test_mismatch_statistics_are_noise() -> None:
    a = CLOSE.format("1 / 8 (12.5%)", "0.5", "(0, 1)", "1e-05")
    assert key(a) == key(CLOSE.format("8 / 8 (100%)", "3", "(2, 2)", "1e-05"))


def test_each_side_loses_its_own_torch_version() -> None:
    assert key("no wheel for 2.11.0", "2.11.0+cpu") == key("no wheel for 2.12.0rc1", "2.12.0rc1")
    assert key("no wheel for 2.9.0", "2.11.0") != key("no wheel for 2.8.0", "2.12.0")
    assert key("needs torch>=2.12.0", "2.11.0") == key("needs torch>=2.12.0", "2.12.0")
    assert key("numpy 12.11.0 is bad", "2.11.0") == key("numpy 12.11.0 is bad", "2.12.0")


def test_our_runner_states_the_whole_cause_in_its_message() -> None:
    def ours(message: str, text: str) -> str:
        return cause_of(Failure(message, text, "pinbump")).key

    assert ours("timed out after 600 s", "E   KeyError: 1") == ours("timed out after 60 s", "other stack")
    assert ours("crashed with SIGSEGV (segmentation fault)", "") != ours("crashed with SIGABRT (abort)", "")
    assert ours("exit status 3: /a/k.c:1:1: error: x", "1") == ours(
        "exit status 3: /b/k.c:9:1: error: x", "2"
    )
    assert ours("exit status 3: boom", "") != ours("exit status 4: boom", "")


def test_worker_crashes_share_a_cause() -> None:
    a, b = (f"worker 'gw{n}' crashed while running 't.py::test_{n}[a b]'" for n in (0, 1))
    assert cause_of(Failure(f'failed on setup with "{a}"', a)) == cause_of(Failure(b, b))


def test_a_message_that_pytest_shortened_adds_nothing() -> None:
    text = "t.py:1: in test\n    f()\nE   ValueError: first line\nE   second line"
    whole = cause_of(Failure("ValueError: first line\nsecond line", text))
    for message in (
        "ValueError: first line\n[+1 more line; full report in element text]",
        'failed on setup with "ValueError: fir...\n[truncated; full report in element text]',
    ):
        assert cause_of(Failure(message, text)) == whole


def test_other_runners_keep_type_message_and_text() -> None:
    failures = [
        Failure("m", "t", "A"),
        Failure("m", "t", "B"),
        Failure("m", "u", "A"),
        Failure("n", "t", "A"),
        Failure(""),
    ]
    assert len({cause_of(failure).key for failure in failures}) == len(failures)


def test_googletest_under_ctest_groups_by_the_check_that_failed() -> None:
    def ctest(name: str, value: int) -> Failure:
        output = (
            f"Note: Google Test filter = {name}\n[ RUN      ] {name}\n/src/util.cc:8: Failure\n"
            f"Value of: Rank(t)\n  Actual: {value}\n[  FAILED  ] {name} (3 ms)\n 1 FAILED TEST"
        )
        return Failure("Failed", output, "output")

    assert (
        cause_of(ctest("A.One", 2)).key == cause_of(ctest("B.Two", 2)).key != cause_of(ctest("A.One", 3)).key
    )
    assert "Value of: Rank(t)" in cause_of(ctest("A.One", 2)).headline


def test_what_the_reader_cut_from_a_giant_text_still_counts() -> None:
    a, b = (f"start\n[9 characters left out, checksum {n}]\nE   ValueError: x" for n in (1, 2))
    assert cause_of(Failure("", a)).key != cause_of(Failure("", b)).key


@pytest.mark.parametrize(
    ("message", "headline"),
    [
        ("a.b.Failed: backend='x' raised:\nKeyError: 'val'\n\nSet TORCH_LOGS=1 for more", "KeyError: 'val'"),
        (COMPILE.format("-O2", "/t/k.cpp:1:2: error: no f"), "CppCompileError: k.cpp:1:2: error: no f"),
        ("AssertionError: [1/2] c++ k.cpp\nk.cpp:1:2: error: no f", "AssertionError: k.cpp:1:2: error: no f"),
        ("a.Unsupported: Bad call\n  Explanation: `f` is opaque", "Unsupported: Bad call: `f` is opaque"),
        ("ImportError: /a/b/_C.so: undefined symbol: f", "ImportError: _C.so: undefined symbol: f"),
        ("x" * 999, "x" * 299 + "\u2026"),
        ("", "failed with no message"),
    ],
)
def test_headline(message: str, headline: str) -> None:
    assert cause_of(Failure(message)).headline == headline
