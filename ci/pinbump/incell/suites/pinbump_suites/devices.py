"""Checks that torch can use the accelerator that the cell names."""

from __future__ import annotations

import re
from typing import Any

from pinbump_suites import settings
from pinbump_suites.imports import load


def cell_device() -> str:
    """The torch device of this cell. Fails rather than fall back to the CPU."""
    torch = load("torch")
    device = checked_device(settings.accelerator(), torch)
    if device == "cuda":
        # TF32 convolutions keep 10 bits of mantissa, which would swamp the float32 tolerance.
        torch.backends.cudnn.allow_tf32 = False
    return device


def checked_device(accelerator: str, torch: Any) -> str:
    if accelerator == "cpu":
        return "cpu"
    if cuda := re.fullmatch(r"cu(\d+)(\d)", accelerator):
        device = "cuda"
        _require_build(accelerator, "CUDA", ".".join(cuda.groups()), torch.version.cuda)
    elif rocm := re.fullmatch(r"rocm(\d+\.\d+)(\.\d+)?", accelerator):
        device = "cuda"
        # Newer builds state the ROCm release apart from the version of HIP.
        built_for = getattr(torch.version, "rocm", None) or torch.version.hip
        _require_build(accelerator, "ROCm", rocm[1], built_for)
    elif accelerator in ("xpu", "mps"):
        device = accelerator
    else:
        raise AssertionError(f"the built-in suites know no accelerator called {accelerator}")
    if not getattr(torch, device).is_available():
        raise AssertionError(f"the cell names {accelerator}, but torch finds no {device} device")
    return device


def _require_build(accelerator: str, toolkit: str, wanted: str, built_for: str | None) -> None:
    if not built_for or built_for.split(".")[:2] != wanted.split("."):
        build = f"for {toolkit} {built_for}" if built_for else f"without {toolkit}"
        raise AssertionError(f"the cell names {accelerator}, but this torch was built {build}")
