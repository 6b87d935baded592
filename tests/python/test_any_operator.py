"""PyTorch's operators, common and rare, stored in a graph and run by the server's runtime."""

import pytest
import torch
from lowered_graphs import Module, stored
from torch import linalg, special
from torch.nn import functional as F  # noqa: N812

import lengthwise
from lengthwise.exporter.graph.runtime import load_graph
from lengthwise.exporter.graph.serializing import serialize
from lengthwise.exporter.packaging.graph_file import CHECK_PASSES
from lengthwise.exporter.passes import lowering


def ids(x):
    return x.abs().mul(100).long() % 6


def square(x):
    return x @ x.mT + torch.eye(6)


def image(x):
    return x[None]


def assigned(x):
    y = torch.empty_like(x)
    y[:, ::2], y[:, 1::2] = x[:, :3], 2
    y[y > 1] = 0
    y[0, [1, 4]] += 1
    return y


def counted(x):
    def body(count, y):
        return count + 1, y.cos()

    return torch.while_loop(lambda count, _: count < 3, body, (torch.tensor(0), x))[1]


# Each takes [4, 6, 8].
FUNCTIONS = {
    "activations": lambda x: [
        f(x)
        for f in (
            F.mish,
            F.selu,
            F.celu,
            F.elu,
            F.softplus,
            F.softsign,
            F.logsigmoid,
            F.tanhshrink,
            F.hardshrink,
            F.softshrink,
            F.hardsigmoid,
            F.leaky_relu,
            F.rrelu,
        )
    ],
    "prelu and threshold": lambda x: [
        F.prelu(x, x[0, :, 0]),
        F.threshold(x, 0.1, 2),
        F.softmin(x, 1),
    ],
    "special functions": lambda x: [
        f(x.sigmoid())
        for f in (
            special.erfinv,
            special.ndtri,
            special.ndtr,
            special.i0,
            special.entr,
            special.digamma,
            special.gammaln,
            special.logit,
            special.sinc,
            special.expit,
        )
    ],
    "binary": lambda x: [
        f(x, x.flip(0))
        for f in (
            torch.atan2,
            torch.hypot,
            torch.copysign,
            torch.fmod,
            torch.remainder,
            torch.logaddexp,
            torch.fmax,
            torch.heaviside,
            torch.isclose,
            torch.kron,
            torch.floor_divide,
        )
    ],
    "integers": lambda x: [
        ids(x) << 2,
        ids(x) >> 1,
        ids(x) ^ 5,
        ~ids(x),
        torch.gcd(ids(x), ids(-2 * x)),
        7 - ids(x),
        ids(x) / 2,
        2 ** ids(x),
    ],
    "scalars": lambda x: [
        x.clamp(-torch.inf, 0.5),
        x.nan_to_num(),
        torch.lerp(x, -x, 0.3),
        1 / x,
        x.round(decimals=1),
        x.new_tensor(3) * x,
    ],
    "complex numbers": lambda x: [
        (1j * x).exp().imag,
        torch.polar(x.abs(), x).angle(),
        torch.view_as_real(torch.view_as_complex(x.unflatten(2, (4, 2))).conj().resolve_conj()),
    ],
    "fourier": lambda x: [
        torch.fft.irfft(torch.fft.rfft(x, norm="ortho") * 2),
        torch.fft.fft2(x).real,
        torch.fft.ifft(x, norm="forward").imag,
        torch.fft.fftshift(x),
        torch.fft.hfft(x),
        x * torch.fft.fftfreq(8),
    ],
    "spectrograms": lambda x: torch.istft(
        torch.stft(x.flatten(1), 16, window=torch.hann_window(16), return_complex=True),
        16,
        window=torch.hann_window(16),
    ),
    "statistics": lambda x: [
        x.var(1),
        *torch.std_mean(x, 2),
        x.logsumexp(1),
        x.prod(1),
        *x.aminmax(dim=0),
        x.norm(1, 2),
        x.quantile(0.3, 1),
        x.nanmean(),
        x.diff(),
        torch.trapezoid(x),
        x.renorm(2, 0, 1),
    ],
    "order": lambda x: [
        *x.sort(1),
        *x.topk(2),
        *x.kthvalue(2),
        *x.median(1),
        *ids(x).mode(1),
        *x.cummax(1),
        x.argsort(),
        x.logcumsumexp(1),
        x.cumprod(2),
        torch.bucketize(x, torch.linspace(-1, 1, 5)),
    ],
    "indexing": lambda x: [
        x.take_along_dim(ids(x), 1),
        x.take(ids(x)),
        x[:, ids(x)[0, 0]],
        x.index_fill(1, ids(x)[0, 0], 2),
        x.index_add(2, ids(x)[0, 0], x),
        x.scatter_reduce(1, ids(x), x, "amax"),
        x.masked_scatter(x > 0, -x),
        F.one_hot(ids(x), 6),
    ],
    "assignment": assigned,
    "sizes from values": lambda x: [
        x[x > 0].sum(),
        x.nonzero().sum(0),
        ids(x).unique().sum(),
        x[0].repeat_interleave(ids(x)[0, :, 0], 0).sum(0),
    ],
    "counting": lambda x: [
        torch.histc(x, 5, -1, 1),
        torch.isin(ids(x), torch.tensor([1, 2])),
        x.count_nonzero(),
        (x > 0).any(1),
    ],
    "rearranging": lambda x: [
        x.roll(2, 1),
        x.rot90(),
        x.tile(2, 1, 1),
        x.diagonal(0, 1, 2),
        x.diag_embed(),
        x.tril(),
        x.unfold(2, 3, 2),
        *x.tensor_split(3, 2),
        torch.block_diag(x[0], x[1]),
        *torch.meshgrid(x[0, 0], x[1, 0], indexing="ij"),
        torch.cartesian_prod(x[0, 0], x[1, 0]),
        torch.vander(x[0, 0]),
        x.swapaxes(0, 2),
        torch.hstack([x, x]),
        x.expand_as(x).broadcast_to(2, 4, 6, 8),
    ],
    "bits": lambda x: (x.mT.contiguous().view(torch.int32) & -256).view(torch.float32),
    "padding": lambda x: [F.pad(x, (2, 1), mode) for mode in ("reflect", "replicate", "circular")],
    "pooling": lambda x: [
        F.avg_pool2d(x, 3, 2, ceil_mode=True),
        F.lp_pool1d(x, 2, 2),
        F.adaptive_max_pool2d(x, 3),
        F.adaptive_avg_pool2d(x, (4, 3)),
        F.max_pool3d(image(x), 2),
        F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
    ],
    "resampling": lambda x: [
        *(
            F.interpolate(image(x), (9, 5), mode=mode)
            for mode in ("nearest", "nearest-exact", "bilinear", "bicubic", "area")
        ),
        F.interpolate(image(x), scale_factor=0.5, mode="bilinear", antialias=True),
        F.interpolate(x, scale_factor=1.5, mode="linear"),
        F.grid_sample(
            image(x), F.affine_grid(x[:1, :2, :3], [1, 4, 5, 5], False), align_corners=False
        ),
    ],
    "patches": lambda x: [
        F.fold(F.unfold(image(x), 2), (6, 8), 2),
        F.pixel_shuffle(image(x), 2),
        F.pixel_unshuffle(x, 2),
        F.channel_shuffle(image(x), 2),
    ],
    "norms": lambda x: [
        F.group_norm(x, 2),
        F.instance_norm(x),
        F.local_response_norm(x, 3),
        F.normalize(x),
        F.layer_norm(x, (6, 8)),
        F.rms_norm(x, (6, 8)),
        F.batch_norm(x, None, None, training=True),
    ],
    "convolutions": lambda x: [
        F.conv_transpose2d(image(x), x[:, :2, :4].reshape(4, 2, 2, 2)),
        F.conv3d(image(image(x)), x[:2, :2, :2][None, None]),
        F.conv1d(x, x[..., :3]),
    ],
    "distances": lambda x: [
        torch.cdist(x, -x),
        F.pdist(x[0]),
        F.cosine_similarity(x, x.flip(0)),
        F.pairwise_distance(x, -x),
        torch.dist(x, -x),
    ],
    "products": lambda x: [
        torch.einsum("abc,dbc->ad", x, x),
        torch.tensordot(x, x, ([2], [2])),
        F.bilinear(x[0], x[1], x.reshape(3, 8, 8)),
        linalg.cross(x[..., :3], x[..., 3:6]),
        linalg.multi_dot([x[0], x[1].T, x[2]]),
        x[0].inner(x[1]),
        x[0].trace(),
    ],
    "linear algebra": lambda x: [
        linalg.inv(square(x)),
        linalg.solve(square(x), x),
        linalg.cholesky(square(x)),
        linalg.det(square(x)),
        *linalg.slogdet(square(x)),
        linalg.svdvals(x),
        linalg.eigvalsh(square(x)),
        linalg.matrix_exp(square(x) / 30),
        linalg.matrix_power(square(x), 2),
        linalg.pinv(x),
        linalg.qr(x).R.abs(),
        linalg.matrix_norm(x),
    ],
    "losses": lambda x: [
        F.cross_entropy(x, ids(x)[:, 0], reduction="none"),
        F.mse_loss(x, -x),
        F.smooth_l1_loss(x, -x),
        F.binary_cross_entropy_with_logits(x, x.sigmoid()),
        F.kl_div(x, x.softmax(1), reduction="sum"),
    ],
    "bags": lambda x: [
        F.embedding_bag(ids(x)[0], x[1], mode=mode) for mode in ("sum", "mean", "max")
    ],
    "attention": lambda x: [
        F.scaled_dot_product_attention(x, x, x),
        F.scaled_dot_product_attention(*[image(x)] * 3, x[0, :, :6] > -1),
    ],
    "branch": lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)),
    "loop": counted,
    "no gradients": lambda x: torch.no_grad()(torch.sin)(x) + F.dropout(x, training=False),
}


@pytest.mark.parametrize("is_pruned", [False, True])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_stored_graph_gives_pytorchs_answer(name, is_pruned):
    torch.manual_seed(0)
    stored(
        Module(lambda _, x: FUNCTIONS[name](x)),
        torch.randn(4, 6, 8),
        limit=1e-4,
        is_pruned=is_pruned,
    )


def test_what_the_trace_assumes_of_a_value_is_required_of_each_request():
    def forward(_, x):
        count = x.sum().item()
        torch._check(count >= 2)
        return torch.ones(count)

    program = torch.export.export(Module(forward), (torch.tensor([1, 2]),))
    run = load_graph(serialize(lowering.lowered(program), "float32"))
    assert run([torch.tensor([2, 2])])[0].tolist() == [1] * 4
    with pytest.raises(RuntimeError, match="the model assumes that"):
        run([torch.tensor([1, 0])])


def export(module, folder):
    shapes = {"inputs": {"x": "(b, l_t)"}, "lengths": {"l_t": {"max": 9}}}
    return lengthwise.export(module, folder, example={"x": torch.randn(5)}, **shapes)


def test_an_operator_that_only_python_defines_fails_the_export_and_not_the_server(tmp_path):
    @torch.library.custom_op("elsewhere::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    twice.register_fake(torch.empty_like)
    with pytest.raises(
        lengthwise.ExportError, match=r"no server could run.*`twice` is defined outside"
    ):
        export(Module(lambda _, x: twice(x)), tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_the_pass_that_changes_the_answers_can_be_named(tmp_path, monkeypatch):
    def careless(graph):
        for node in graph.find_nodes(op="call_method", target="aten::sin"):
            node.target = "aten::cos"

    monkeypatch.setattr(lowering, "PASSES", (*lowering.PASSES[:3], careless, *lowering.PASSES[3:]))
    module = Module(lambda _, x: x.sin())
    with pytest.raises(lengthwise.ExportError, match="differs from the original model"):
        export(module, tmp_path / "model")
    monkeypatch.setenv(CHECK_PASSES, "1")
    with pytest.raises(lengthwise.ExportError, match="after the pass careless"):
        export(module, tmp_path / "model")
