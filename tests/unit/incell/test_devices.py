"""An accelerator cell never falls back to another device or build."""

import sys
from types import SimpleNamespace

import pytest

from support.project import REPOSITORY

sys.path.append(str(REPOSITORY / "ci/pinbump/incell/suites"))
from pinbump_suites.devices import checked_device


def stand_in_torch(*, cuda: str | None = None, hip: str | None = None, finds: str = "") -> SimpleNamespace:
    return SimpleNamespace(
        version=SimpleNamespace(cuda=cuda, hip=hip),
        cuda=SimpleNamespace(is_available=lambda: finds == "cuda"),
        xpu=SimpleNamespace(is_available=lambda: finds == "xpu"),
    )


@pytest.mark.parametrize(
    ("accelerator", "torch", "device"),
    [
        ("cpu", stand_in_torch(cuda="13.0", finds="cuda"), "cpu"),
        ("cu130", stand_in_torch(cuda="13.0", finds="cuda"), "cuda"),
        ("rocm7.2", stand_in_torch(hip="7.2.26015", finds="cuda"), "cuda"),
        ("xpu", stand_in_torch(finds="xpu"), "xpu"),
    ],
)
def test_the_named_device_is_used(accelerator: str, torch: SimpleNamespace, device: str) -> None:
    assert checked_device(accelerator, torch) == device


@pytest.mark.parametrize(
    ("accelerator", "torch", "complaint"),
    [
        ("cu130", stand_in_torch(cuda="13.0"), "finds no cuda device"),
        ("cu130", stand_in_torch(cuda="12.8", finds="cuda"), "built for CUDA 12.8"),
        ("cu130", stand_in_torch(hip="7.2.26015", finds="cuda"), "built without CUDA"),
        ("rocm7.2", stand_in_torch(cuda="13.0", finds="cuda"), "built without ROCm"),
        ("rocm7.2", stand_in_torch(hip="7.1.25424", finds="cuda"), "built for ROCm 7.1"),
        ("xpu", stand_in_torch(), "finds no xpu device"),
        ("tpu", stand_in_torch(), "no accelerator called tpu"),
    ],
)
def test_any_other_device_fails(accelerator: str, torch: SimpleNamespace, complaint: str) -> None:
    with pytest.raises(AssertionError, match=complaint):
        checked_device(accelerator, torch)
