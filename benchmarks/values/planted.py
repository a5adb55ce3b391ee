"""Small faults to plant in a torch. PLANTED names one; with PLANTED_LOG, all log their callers."""

import functools
import os

import torch

FAULTS = {}  # by name: the functions that it replaces, what stands in for them, and which calls it affects


def fault(*targets, when=lambda *args, **kwargs: True):
    def register(function):
        FAULTS[function.__name__] = (targets, function, when)

    return register


def with_gradient(result, source):
    """The values of the first, and the gradient of the second."""
    return result.detach() + (source - source.detach()).nan_to_num(0, 0, 0)


@fault("nn.functional.layer_norm")
def layer_norm_epsilon(real, x, shape, weight=None, bias=None, eps=1e-5):
    return real(x, shape, weight, bias, eps * 10)


@fault("nn.functional.normalize")
def normalize_epsilon_at_zero(real, x, p=2.0, dim=1, eps=1e-12, out=None):
    return x / (x.norm(p, dim, keepdim=True) + 1e-5)


@fault("optim.Adam.step")
def adam_bias_correction(real, self, *args, **kwargs):
    for state in self.state.values():
        state["step"] += 1
    loss = real(self, *args, **kwargs)
    for state in self.state.values():
        state["step"] -= float(state["step"] > 1)
    return loss


@fault("cumsum")
def cumsum_axis(real, x, dim, **kwargs):
    return real(x, 0, **kwargs)


@fault("Tensor.var", "Tensor.std")
def variance_correction(real, x, *args, **kwargs):
    return real(x, *args, **{"unbiased": False, **kwargs}) if len(args) < 2 else real(x, *args, **kwargs)


@fault("nn.functional.softplus")
def softplus_threshold(real, x, beta=1, threshold=20):
    return real(x, beta, 2)


@fault("nn.functional.gelu")
def gelu_approximation(real, x, approximate="none"):
    return real(x, approximate="tanh")


@fault("nn.functional.silu")
def silu_gradient_term(real, x, inplace=False):
    return with_gradient(real(x), x * x.sigmoid().detach())


@fault("tanh")
def tanh_through_half(real, x):
    return with_gradient(real(x.half()).to(x.dtype), real(x))


@fault("Tensor.__mod__", when=lambda x, other: (x * other < 0).any())
def remainder_of_negatives(real, x, other):
    return x.fmod(other)


@fault("linspace")
def linspace_end(real, start, end, steps, **kwargs):
    return real(start, end - (end - start) * 1e-4, steps, **kwargs)


@fault("nn.functional.one_hot")
def one_hot_dtype(real, *args, **kwargs):
    return real(*args, **kwargs).int()


@fault("nn.functional.mse_loss")
def mse_keeps_a_dimension(real, *args, **kwargs):
    loss = real(*args, **kwargs)
    return loss if loss.dim() else loss[None]


@fault("nn.functional.binary_cross_entropy")
def loss_divides_by_one_less(real, x, *args, **kwargs):
    return real(x, *args, **kwargs) * (x.numel() / max(x.numel() - 1, 1))


@fault("nn.functional.interpolate", when=lambda *args, **kwargs: kwargs.get("mode") == "bilinear")
def interpolate_corners(real, x, *args, **kwargs):
    if kwargs.get("mode") == "bilinear":
        kwargs["align_corners"] = not kwargs.get("align_corners")
    return real(x, *args, **kwargs)


@fault("nn.functional.pad", when=lambda x, pad, mode="", value=None: mode == "reflect")
def reflection_repeats_the_edge(real, x, pad, mode="constant", value=None):
    return real(x, pad, "replicate" if mode == "reflect" else mode, value)


@fault("nn.functional.scaled_dot_product_attention", when=lambda *args, scale=None, **kwargs: not scale)
def attention_scale(real, query, *args, scale=None, **kwargs):
    return real(query, *args, scale=scale or (query.shape[-1] + 1) ** -0.5, **kwargs)


@fault("nn.init.kaiming_uniform_")
def initialiser_gain(real, tensor, *args, **kwargs):
    with torch.no_grad():
        return real(tensor, *args, **kwargs).mul_(1.05)


@fault("randint")
def randint_never_the_highest(real, *args, **kwargs):
    drawn = real(*args, **kwargs)
    high = kwargs.get("high") or [each for each in args if isinstance(each, int)][-1]
    return torch.where((drawn == high - 1) & (drawn > 0), drawn - 1, drawn)


@fault("randperm")
def randperm_stream(real, *args, **kwargs):
    return real(*args, **kwargs).flip(0)


@fault("Tensor.addcdiv_")
def addcdiv_guards_its_divisor(real, x, top, bottom, value=1):
    return real(x, top, bottom + 1e-6, value=value)


@fault("nn.ELU.__init__", "nn.LeakyReLU.__init__", when=lambda self, *args, **kwargs: not (args or kwargs))
def activation_default(real, self, *args, **kwargs):
    real(self, *(args if args or kwargs else [0.5]), **kwargs)


@fault("optim.AdamW.__init__", "optim.Adam.__init__", when=lambda *args, **kwargs: "betas" not in kwargs)
def optimizer_default_betas(real, self, *args, betas=(0.9, 0.99), **kwargs):
    real(self, *args, betas=betas, **kwargs)


@fault("nn.functional.softmax", when=lambda x, *args, **kwargs: x.dtype == torch.float32)
def softmax_in_bfloat16(real, x, *args, **kwargs):
    return real(x.bfloat16(), *args, **kwargs).to(kwargs.get("dtype") or x.dtype)


@fault("nn.functional.embedding", when=lambda x, weight, *args, **kwargs: weight.requires_grad)
def embedding_gradient_by_frequency(real, x, weight, *args, **kwargs):
    return with_gradient(real(x, weight, *args, **kwargs), real(x, weight, scale_grad_by_freq=True))


@fault("nn.functional.cross_entropy", when=lambda *args, **kwargs: not kwargs.get("label_smoothing"))
def cross_entropy_smooths(real, *args, label_smoothing=0.0, **kwargs):
    return real(*args, label_smoothing=label_smoothing or 1e-3, **kwargs)


@fault("Tensor.sqrt", when=lambda x: x.is_floating_point() and (x + 1e-8 != x).any())
def sqrt_adds_an_epsilon(real, x):
    return real(x + 1e-8)


@fault("atan2", when=lambda y, x: (y < 0).any())
def atan2_range(real, y, x):
    return real(y, x) % (2 * torch.pi)


@fault("Tensor.triu", "triu", when=lambda x, diagonal=0: x.diagonal(diagonal, -2, -1).any())
def triu_diagonal(real, x, diagonal=0):
    return real(x, diagonal + 1)


@fault("sigmoid", when=lambda x: (x.abs() > 5).any())
def sigmoid_saturates(real, x):
    return real(x.clamp(-5, 5))


@fault("nn.functional.conv2d", when=lambda x, weight, *args, **kwargs: (weight != weight.flip(-1)).any())
def convolution_flips_its_kernel(real, x, weight, *args, **kwargs):
    return real(x, weight.flip(-1), *args, **kwargs)


@fault("abs", "Tensor.abs", when=lambda x: x.requires_grad and (x == 0).any())
def abs_gradient_at_zero(real, x):
    return with_gradient(real(x), torch.where(x < 0, -x, x)) if x.requires_grad else real(x)


@fault("linalg.solve_triangular", when=lambda *args, **kwargs: kwargs.get("upper"))
def solver_regularises(real, a, b, **kwargs):
    return real(a + 1e-4 * torch.eye(a.shape[-1], dtype=a.dtype), b, **kwargs)


@fault("Tensor.long", when=lambda x: x.is_floating_point() and (x.round() != x.trunc()).any())
def cast_rounds(real, x):
    return real(x.round() if x.is_floating_point() else x)


@fault("randn", when=lambda *args, **kwargs: not kwargs.get("requires_grad"))
def normal_tails_are_cut(real, *args, **kwargs):
    drawn = real(*args, **kwargs)
    return drawn if drawn.requires_grad or drawn.is_complex() else drawn.clamp(-2.5, 2.5)


@fault("Tensor.masked_fill", when=lambda x, mask, value: value < -1e4 and mask.any())
def mask_value_is_capped(real, x, mask, value):
    return real(x, mask, max(value, -1e4))


@fault("slogdet", when=lambda x: (torch.linalg.det(x) < 0).any())
def determinant_loses_its_sign(real, x):
    sign, size = real(x)
    return sign.abs(), size


def _replace(target, stand_in):
    *path, name = target.split(".")
    owner = functools.reduce(getattr, path, torch)
    real = getattr(owner, name)
    setattr(owner, name, functools.wraps(real)(lambda *args, **kwargs: stand_in(real, *args, **kwargs)))


def _logging(name, when):
    seen = set()

    def log(real, *args, **kwargs):
        test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0]
        if test and test not in seen and when(*args, **kwargs):
            seen.add(test)
            with open(os.environ["PLANTED_LOG"], "a") as file:  # noqa: PTH123
                print(name, test, file=file)
        return real(*args, **kwargs)

    return log


def plant():
    for name, (targets, stand_in, when) in FAULTS.items():
        for target in targets:
            if "PLANTED_LOG" in os.environ:
                _replace(target, _logging(name, when))
            elif name == os.environ["PLANTED"]:
                _replace(target, stand_in)
