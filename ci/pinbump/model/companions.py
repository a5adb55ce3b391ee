"""The packages that go with one torch."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class KnownCompanion:
    name: str
    is_compiled: bool = False  # against torch, even if it declares none and loads its libraries by hand
    follows_torch: bool = False  # each torch has a release of it, so `init` lists it under `companions`
    is_bound: bool = False  # to one build: PyPI's wheel, pulled in by another package, would not load


KNOWN_COMPANIONS = (
    KnownCompanion("torchvision", is_compiled=True, follows_torch=True, is_bound=True),
    KnownCompanion("torchaudio", is_compiled=True, follows_torch=True, is_bound=True),
    KnownCompanion("torchcodec", is_compiled=True, follows_torch=True),
    KnownCompanion("torchao", is_compiled=True),
    KnownCompanion("torchtune"),
    KnownCompanion("torchtext", is_compiled=True),
    KnownCompanion("torchdata"),
)
BOUND_TO_TORCH = tuple(each.name for each in KNOWN_COMPANIONS if each.is_bound)

# PyPI's torch brings these for its device, each torch its own set. Two sets would overwrite each other.
_DEVICE_PACKAGE = re.compile(
    r"(pytorch-)?triton(-rocm|-xpu)?|cuda-(toolkit|bindings|pathfinder)|rocm(-sdk-.+)?"
    r"|nvidia-(cublas|cuda-(cccl|cupti|nvrtc|runtime)|cudnn|cufft|cufile|curand|cusolver|cusparse|cusparselt"
    r"|nccl|nvjitlink|nvshmem|nvtx)(-cu\d+)?"
)


def comes_with_torch(name: str) -> bool:
    return bool(_DEVICE_PACKAGE.fullmatch(name))


def is_for_a_gpu(name: str) -> bool:
    return comes_with_torch(name) or name.startswith(("nvidia-", "cuda-"))


def is_of_torchs_build(name: str) -> bool:
    return name in ("torch", *BOUND_TO_TORCH) or comes_with_torch(name)
