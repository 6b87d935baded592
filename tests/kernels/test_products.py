"""Linear layers and convolutions, in every build and precision, against PyTorch in float64."""

import pytest
import torch
from torch.nn import functional

from lengthwise.exporter.passes.kernels import operators, weights
from lengthwise.exporter.passes.kernels.operators import Activation
from lengthwise.exporter.passes.kernels.weights import Matrix, Smoothing

# The worst error over the largest output. bfloat16 rounds two factors, each by up to 2^-8, and int8
# rounds them to 1 part in 254 of their row's range.
LIMITS = {"float32": 2e-6, "bfloat16": 2**-7, "int8": 2e-2}
ACTIVATIONS = {
    Activation.NONE: lambda x: x,
    Activation.RELU: functional.relu,
    Activation.GELU: functional.gelu,
    Activation.GELU_TANH: lambda x: functional.gelu(x, approximate="tanh"),
    Activation.SILU: functional.silu,
}

each_precision = pytest.mark.parametrize("precision", LIMITS)


def laid_out(weight, bias, precision, groups=1):
    matrix = Matrix("layer", weight.unflatten(0, (groups, -1)), bias.unflatten(0, (groups, -1)))
    if precision != "int8":
        return weights.floating(matrix, getattr(torch, precision))
    generator = torch.Generator().manual_seed(0)
    centre, spread = torch.rand(2, groups, weight.shape[1], generator=generator)
    return weights.quantized(matrix, Smoothing(centre / 4, 0.75 + spread / 2))


def linear(kernels, x, weight, bias, precision, residual=None, activation=0, norm=None):
    layout = laid_out(weight, bias, precision)
    return kernels.call(operators.linear, x, *layout, len(weight), residual, activation, norm, 1e-5)


def layer(rows, depth, width):
    torch.manual_seed(rows + depth + width)
    return torch.randn(rows, depth), torch.randn(width, depth) / depth**0.5, torch.randn(width)


def assert_within(actual, exact, precision):
    assert actual.shape == exact.shape
    if exact.numel():
        assert (actual - exact).abs().max() <= LIMITS[precision] * exact.abs().max()


@each_precision
@pytest.mark.parametrize(("depth", "width"), [(1, 1), (37, 19), (64, 64), (131, 113), (2101, 35)])
def test_linear_layers_of_odd_sizes(kernels, precision, depth, width):
    for rows in [0, 1, 2, 3, 4, 5, 6, 7, 17, 33, 259]:
        x, weight, bias = layer(rows, depth, width)
        exact = functional.linear(x.double(), weight.double(), bias.double())
        assert_within(linear(kernels, x, weight, bias, precision), exact, precision)


@each_precision
@pytest.mark.parametrize("activation", Activation)
@pytest.mark.parametrize("depth", [45, 2101])
def test_the_residual_comes_before_the_activation_and_the_norm_after(
    kernels, precision, activation, depth
):
    x, weight, bias = layer(13, depth, 83)
    residual, norm = torch.randn(13, 83), torch.randn(2, 83)
    exact = functional.linear(x.double(), weight.double(), bias.double()) + residual
    exact = ACTIVATIONS[activation](exact)
    assert_within(
        linear(kernels, x, weight, bias, precision, residual, activation), exact, precision
    )
    exact = functional.layer_norm(exact, [83], *norm.double())
    actual = linear(kernels, x, weight, bias, precision, residual, activation, norm)
    assert_within(actual, exact, precision)


@each_precision
@pytest.mark.parametrize("poison", [torch.nan, torch.inf, 1e30])
def test_a_row_is_the_same_to_the_bit_beside_any_neighbour_on_any_threads(
    kernels, threads, precision, poison
):
    x, weight, bias = layer(203, 131, 150)
    x[::2, 77] = poison
    norm = torch.randn(2, 150)

    def run(rows):
        return linear(kernels, rows, weight, bias, precision, None, Activation.GELU, norm)

    threads(1)
    alone = torch.cat([run(x[row : row + 1]) for row in range(1, 40, 2)])
    assert alone.isfinite().all()
    for count in (1, 2, 3, 7):
        threads(count)
        for rows in (40, 203):
            together = run(x[:rows])
            assert torch.equal(together[1:40:2], alone)
            assert poison == 1e30 or together[::2].isnan().all()


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_every_build_with_fused_multiply_add_gives_the_same_bits(kernels, limited_to, precision):
    if kernels.isa == "baseline":
        pytest.skip("it rounds each product before adding it")
    x, weight, bias = layer(45, 2101, 83)
    arguments = (x, weight, bias, precision, None, Activation.GELU, torch.randn(2, 83))
    assert torch.equal(linear(kernels, *arguments), linear(limited_to("avx2"), *arguments))


@pytest.mark.parametrize("sign", [1, -1])
def test_int8_does_not_saturate_on_the_largest_bytes(kernels, sign):
    depth = 70_000  # One 32-bit sum of them all would overflow too.
    matrix = Matrix("layer", torch.full((1, 16, depth), float(sign)), torch.zeros(1, 16))
    layout = weights.quantized(matrix, Smoothing(torch.zeros(1, depth), torch.ones(1, depth)))
    actual = kernels.call(operators.linear, torch.ones(3, depth), *layout, 16, None, 0, None, 0.0)
    torch.testing.assert_close(actual, torch.full((3, 16), float(sign * depth)), rtol=1e-5, atol=0)


def test_int8_scales_each_row_by_itself_even_a_row_of_zeros(kernels):
    x, weight, _ = layer(5, 200, 32)
    x *= torch.tensor([0, 1e-20, 1, 1e4, 1e20])[:, None]
    matrix = Matrix("layer", weight[None], torch.zeros(1, 32))
    layout = weights.quantized(matrix, Smoothing(torch.zeros(1, 200), torch.ones(1, 200)))
    actual = kernels.call(operators.linear, x, *layout, 32, None, 0, None, 0.0)
    for row, exact in zip(actual, x.double() @ weight.double().T, strict=True):
        assert_within(row, exact, "int8")


def test_a_large_bias_is_rounded_in_once(kernels):
    x, weight, _ = layer(7, 768, 32)
    bias = torch.full([32], 1e3)
    exact = functional.linear(x.double(), weight.double(), bias.double())
    step = 2.0**-14  # Between neighbouring floats near 1000.
    assert (linear(kernels, x, weight, bias, "float32") - exact).abs().max() < step


@pytest.mark.parametrize("activation", Activation)
def test_activations_are_accurate_at_every_magnitude_and_keep_nan(kernels, activation):
    x = torch.cat([torch.linspace(-12, 12, 4001), torch.tensor([-1e9, 1e9, 1e30, torch.nan])])
    actual = linear(
        kernels, x[:, None], torch.ones(1, 1), torch.zeros(1), "float32", None, activation
    )
    expected = ACTIVATIONS[activation](x.double()).float()
    torch.testing.assert_close(actual[:, 0], expected, rtol=1e-6, atol=5e-7, equal_nan=True)


def test_the_coarse_gelu_keeps_its_bound(kernels):
    x = torch.linspace(-100, 100, 40_001)[:, None]
    zeros = torch.zeros(len(x), 1), torch.zeros(1, 1), torch.zeros(1)
    actual = linear(kernels, *zeros, "bfloat16", x, Activation.GELU)
    torch.testing.assert_close(actual, functional.gelu(x), rtol=0, atol=2e-4)


@each_precision
@pytest.mark.parametrize(
    ("channels", "width", "groups", "down", "across"),
    [
        (3, 20, 1, (7, 2, 3, 1), (7, 2, 3, 1)),
        (67, 17, 1, (3, 1, 1, 1), (3, 1, 1, 1)),
        (9, 33, 1, (1, 1, 0, 1), (1, 1, 0, 1)),
        (9, 33, 1, (1, 2, 0, 1), (1, 2, 0, 1)),
        (5, 8, 1, (2, 1, 4, 3), (3, 3, 5, 2)),
        (15, 51, 3, (1, 1, 0, 1), (8, 1, 4, 1)),
        (300, 5, 1, (3, 2, 1, 1), (3, 1, 0, 1)),
    ],
    ids=str,
)
def test_convolutions_keep_each_image_to_itself(
    kernels, precision, channels, width, groups, down, across
):
    torch.manual_seed(channels)
    taps, stride, padding, dilation = zip(down, across, strict=True)
    images, bias = torch.randn(3, channels, 11, 13), torch.randn(width)
    images[1] = torch.nan
    weight = torch.randn(width, channels // groups, *taps)
    exact = functional.conv2d(
        images.double(), weight.double(), bias.double(), stride, padding, dilation, groups
    ).movedim(1, -1)
    residual = torch.randn(exact.shape)
    layout = laid_out(weight.movedim(1, -1).flatten(1), bias, precision, groups)
    arguments = (*layout, width, residual, Activation.RELU, [*down, *across])
    actual = kernels.call(operators.convolution, images.movedim(1, -1), *arguments)
    assert_within(actual[::2], (exact + residual).relu()[::2], precision)
    assert torch.equal(actual[1].isnan(), exact[1].isnan())
