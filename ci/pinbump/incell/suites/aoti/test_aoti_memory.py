"""The layout and ownership of a compiled model's outputs, which its allocation shims decide."""

from pathlib import Path

import torch
from pinbump_suites import numerics
from pinbump_suites.aoti_flow import compiled
from pinbump_suites.catalogue import each_model
from pinbump_suites.devices import cell_device
from pinbump_suites.example import Example, Function, Model, build
from pinbump_suites.observations import Observe


def transposed() -> Example:
    calls = [(torch.randn(6, 4).T,) for _ in range(2)]
    return Example(Function(lambda x: (x.sin(), x[:, ::2].sum(dim=1))), calls)


def channels_last() -> Example:
    calls = [(torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),) for _ in range(2)]
    return Example(Function(lambda x: (x.relu() + 1, x.mean(dim=(2, 3)))), calls)


@each_model(default=[transposed], full=[channels_last], users=False)
def test_outputs_are_fresh_and_keep_their_strides(model: Model, tmp_path: Path, observe: Observe) -> None:
    example = build(model, cell_device())
    with compiled(example, tmp_path, observe) as runnable:
        # Not Example.run, which copies: a second call that overwrote the first one's outputs has to show.
        outputs = [output for call in example.calls for output in runnable(*call)]
        expected = [output for call in example.calls for output in example.module(*call)]

        numerics.assert_matches(outputs, expected, observe)
        assert [output.stride() for output in outputs] == [output.stride() for output in expected]
        tensors = outputs + [tensor for call in example.calls for tensor in call]
        storages = {tensor.untyped_storage().data_ptr() for tensor in tensors}
        assert len(storages) == len(tensors), "an output shares memory with an input or another output"
