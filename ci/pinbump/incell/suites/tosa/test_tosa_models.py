"""Models lowered to TOSA and run on its reference model, which is always on the CPU."""

from pinbump_suites import numerics, tosa_flow
from pinbump_suites.catalogue import each_model
from pinbump_suites.example import Model, build
from pinbump_suites.models import blocks, operators
from pinbump_suites.observations import Observe

# TOSA rescales in fixed point where the quantized graph uses floats, so the two may round differently.
ROUNDING_STEPS = 2
# As a share of an output's largest value. Beyond this the quantizer is broken, not merely coarse.
MAX_QUANTIZATION_ERROR = 0.25

each_tosa_model = each_model(
    default=[
        operators.add,
        operators.bmm,
        blocks.sigmoid_into_bmm,
        blocks.softmax_into_bmm,
        blocks.mlp,
        blocks.attention,
        blocks.residual_conv,
        blocks.layer_norm,
    ],
    full=[*operators.ALL, *blocks.ALL],
)


@each_tosa_model
def test_fp(model: Model, observe: Observe) -> None:
    example = tosa_flow.with_static_shapes(build(model, "cpu"))
    outputs = tosa_flow.lower_and_run(example, tosa_flow.FP, observe)
    numerics.assert_matches(outputs, example.eager(), observe)


@each_tosa_model
def test_int(model: Model, observe: Observe) -> None:
    example = tosa_flow.with_static_shapes(build(model, "cpu"))
    quantized = tosa_flow.quantize(example)
    outputs = tosa_flow.lower_and_run(quantized, tosa_flow.INT, observe)

    error = numerics.relative_error(numerics.paired(outputs, example.eager()))
    observe("error", error)
    steps = tosa_flow.output_steps(quantized) * len(example.calls)
    for (got, wanted), step in zip(numerics.paired(outputs, quantized.eager()), steps, strict=True):
        numerics.assert_close(got, wanted, allowance=ROUNDING_STEPS * step)
    assert error <= MAX_QUANTIZATION_ERROR, "the quantized model is far from the float model"
