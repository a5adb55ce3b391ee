# Written by pinbump.
# This passes on torch 2.11.0, and fails on torch 2.12.0.
import collections
import torch
import torch.export
import torch.nn.functional
import typing

Any = typing.Any
Callable = typing.Callable

class Function(torch.nn.Module):
    """A module with no weights, made from a function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Any) -> Any:
        return self.function(*inputs)



def restore(cls, state):
    thing = cls.__new__(cls)
    if isinstance(thing, torch.nn.Module):
        torch.nn.Module.__init__(thing)
    if isinstance(thing, torch.optim.Optimizer):
        state["state"] = collections.defaultdict(dict, state["state"])
    getattr(thing, "__setstate__", vars(thing).update)(state)
    return thing


Tensor = torch.nn.functional.Tensor

def spectrogram(audio: Tensor) -> Tensor:
    window = torch.hann_window(400, device=audio.device)
    return torch.stft(audio, n_fft=400, hop_length=160, window=window, return_complex=True).abs()


x3 = restore(Function, {'training': False, 'function': spectrogram})
x4 = ((torch.arange(3200) * 37 % 101 - 50) / 32).reshape([3200]).to(torch.float32)
x5 = torch.export.Dim(name='samples', min=1600, max=160000)
torch.export.export(x3, (x4,), dynamic_shapes=(({0: x5},),), strict=False)
