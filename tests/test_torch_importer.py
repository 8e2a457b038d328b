"""PyTorch references become programs with the same values, whatever they do with views, writes and Python."""

import inspect
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

torch = pytest.importorskip("torch")
import torch.nn.functional as F  # noqa: E402

import specrun  # noqa: E402
from specrun.backends.foreign import host_array  # noqa: E402
from specrun.importers.nesting import results_in  # noqa: E402
from specrun.importers.torch import tracer  # noqa: E402
from specrun.importers.torch.arguments import Arguments  # noqa: E402
from specrun.importers.torch.call import DECOMPOSITIONS, RULES  # noqa: E402
from specrun.importers.torch.reference import trace  # noqa: E402
from specrun.numerics.convert import widen  # noqa: E402
from specrun.numerics.environment import own_arithmetic  # noqa: E402
from specrun.numerics.modes import Rules  # noqa: E402
from specrun.program import oracle  # noqa: E402

aten = torch.ops.aten


def normal(*shape, dtype=torch.float64):
    return torch.from_numpy(np.random.default_rng(sum(shape)).normal(size=shape)).to(dtype)


def traced(function, *args, **kwargs):
    with own_arithmetic():
        return trace(function, Arguments(function, args, kwargs))


def values_of(found, **replaced):
    inputs = found.inputs | {name: host_array(x) for name, x in replaced.items()}
    with own_arithmetic():
        values = oracle.reference(found.program, [widen(inputs[name]) for name in found.program.input_names], Rules())
    return dict(zip(found.program.output_names, values))


def assert_same_values(function, *args):
    """The program gives what torch gives, in what the function returns and in what it writes to."""
    found = traced(function, *args)
    values, copies = values_of(found), [x.clone() for x in args]
    wanted = {found.returned[path]: x for path, x in results_in(function(*copies)).items()}
    for name, x, before in zip(inspect.signature(function).parameters, copies, args):
        if name in found.written:
            wanted[found.written[name]] = x
        else:
            assert torch.equal(x, before)
    for name, want in wanted.items():
        np.testing.assert_allclose(values[name], widen(host_array(want)), rtol=1e-9, atol=1e-11, strict=True)


def with_gradients(function):
    def gradients(x):
        leaf = x.detach().requires_grad_()
        outputs = [y for y in results_in(function(leaf)).values() if y.requires_grad]
        return outputs, torch.autograd.grad(outputs, leaf, [normal(*y.shape) for y in outputs])

    return gradients


IDS = torch.tensor([[3, 0, 1], [1, 1, 2]])
LABELS = torch.tensor([[0, 3, -100, 2]] * 6)
DIFFERENTIABLE = {
    "arithmetic": lambda x: (2 - x) * 0.3 / (x.abs() + 1) ** 1.5 + torch.addcmul(x, x, x, value=0.1) + x.lerp(-x, 0.2),
    "activations": lambda x: [f(x) for f in (F.gelu, F.silu, F.mish, F.softplus, F.elu, F.selu, F.logsigmoid, F.glu)],
    "clamps": lambda x: (x.clamp(-0.3, 1), F.relu6(x), F.leaky_relu(x, 0.2), x.masked_fill(x > 1, -2), x.fmax(-x)),
    "reductions": lambda x: (x.sum((0, 2)), x.var(-1), x.std(), x.amax(1), x.prod(-1), x.logsumexp(2), x.norm(dim=1)),
    "scans": lambda x: (x.cumsum(1), x.cumprod(2), x.logcumsumexp(3), x.cummax(3).values),
    "ordering": lambda x: (x.sort(2, True), x.topk(2), x.max(1), x.median(3), x.kthvalue(2)),
    "softmax": lambda x: (x.softmax(1), x.log_softmax(-1), aten._safe_softmax(x, 2)),
    "losses": lambda x: [
        F.cross_entropy(x, LABELS.expand(2, 6, 4).repeat(1, 1, 2), normal(4).abs(), label_smoothing=0.1)
    ],
    "products": lambda x: (F.linear(x, normal(5, 8), normal(5)), torch.einsum("bhqd,bhkd->bqk", x, x)),
    "triangular solves": lambda x: [
        torch.linalg.solve_triangular(x[0, ..., :6] + 9 * torch.eye(6), x[..., 2:], upper=u, left=s, unitriangular=u)
        for u in (False, True)
        for s in (False, True)
    ],
    "convolutions": lambda x: (
        F.conv2d(x, normal(6, 2, 3, 2), normal(6), (2, 1), 1, groups=2),
        F.conv_transpose2d(x, normal(4, 3, 2, 2), None, 1, 0, 1, dilation=2),
    ),
    "norms": lambda x: (
        F.layer_norm(x, (6, 8), normal(6, 8), normal(6, 8), 0.1),
        F.rms_norm(x, (8,), x[0, 0, 0], 0.2),
        F.group_norm(x, 2, x[0, :, 0, 0], eps=0.3),
        F.instance_norm(x),
        F.batch_norm(x, normal(4), normal(4).abs(), x[1, :, 0, 0]),
    ),
    "attention": lambda x: (
        F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], is_causal=True, enable_gqa=True),
        F.scaled_dot_product_attention(x, x, x, normal(6, 6) > 0, scale=0.3),
        F.scaled_dot_product_attention(x, x, x[..., :3], normal(6, 6)),
    ),
    "pooling": lambda x: (F.max_pool2d(x, 3, 2, ceil_mode=True), F.avg_pool2d(x, 2, 1, 1), F.adaptive_avg_pool2d(x, 5)),
    "interpolation": lambda x: [F.interpolate(x, scale_factor=1.3, mode=m) for m in ("nearest", "bilinear", "bicubic")],
    "padding": lambda x: [F.pad(x, (2, -1, 0, 1), mode) for mode in ("constant", "reflect", "replicate")],
    "indexing": lambda x: (x[:, IDS], x[IDS % 2, :, -IDS], x[:, IDS, IDS], x[x > 0], F.embedding(IDS, x[0, 0])),
    "scattering": lambda x: (
        x.index_add(1, IDS[1], x[:, :3], alpha=2),
        x[0, 0].scatter_reduce(0, IDS, x[1, 1, :2, :3], "amax"),
        x.index_put((IDS % 2, IDS), x[0, 0], accumulate=True),
        x.masked_scatter(x > 0, x * 2),
    ),
    "rearranging": lambda x: (x.flip(1, 2).roll(2, 3).tril(1), x.repeat(2, 1, 1, 1), x.unfold(3, 3, 2), x.diagonal()),
    "complex": lambda x: torch.view_as_real(torch.view_as_complex(x.view(-1, 2)) * torch.polar(*normal(2, 192)).conj()),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_values_and_gradients_agree_with_torch(name):
    assert_same_values(with_gradients(DIFFERENTIABLE[name]), normal(2, 4, 6, 8))


@pytest.mark.parametrize(
    "function",
    [
        lambda n: (n // 3, n % -4, n >> 2, n & 15, ~n, n / 4, n.div(4, rounding_mode="trunc"), n.sum(), n < 2**40),
        lambda n: (n.view(torch.uint8), n.view(torch.int64), n.view(torch.uint8)[:, 4:].view(torch.int16)),
        lambda n: (n.unique(return_counts=True), n.nonzero(), n.abs().flatten().bincount(), n[n > 0], (n > 0).sum(0)),
        lambda n: (
            torch.bucketize(n, torch.arange(-9, 9, 4)),
            n[0].repeat_interleave(n[1].abs()),
            F.one_hot(n.long() % 3),
        ),
    ],
)
def test_integers_agree_with_torch(function):
    assert_same_values(function, (normal(4, 6) * 9).int())


CORE_OPS_LEFT_OUT = {
    "_fft_r2c", "_fft_c2r", "rand", "randn", "randperm", "native_dropout",
}  # fmt: skip


def test_every_core_aten_op_has_a_way_in_but_those_that_the_manual_lists():
    def has_a_way_in(op):
        name = tracer.functional_name(op)
        if torch.Tag.nondeterministic_seeded in op.tags:
            return False
        needs_no_rule = op.is_view or torch.Tag.inplace_view in op.tags or name.startswith(("sym_", "empty", "_local"))
        is_decomposed = name in DECOMPOSITIONS or op in torch._decomp.decomposition_table or tracer.in_other_ops(op)
        return needs_no_rule or name in RULES or is_decomposed

    names = (name.removeprefix("aten::").partition(".") for name in torch._C._dispatch_get_all_op_names())
    ops = [getattr(getattr(aten, name), form or "default") for name, _, form in names if "::" not in name]
    core = [op for op in ops if torch.Tag.core in op.tags]
    assert len(core) > 150
    assert {op.overloadpacket.__name__ for op in core if not has_a_way_in(op)} == CORE_OPS_LEFT_OUT


def test_norms_softmax_attention_and_activations_stay_whole():
    def block(x):
        h = F.gelu(F.layer_norm(x, (8,))).softmax(-1)
        return F.scaled_dot_product_attention(h, F.silu(h), F.rms_norm(x, (8,)))

    x = normal(1, 2, 4, 8, dtype=torch.bfloat16)
    assert set(traced(block, x).program.op_names) == {"layer_norm", "gelu", "softmax", "silu", "rms_norm", "attention"}
    backward = traced(lambda x: torch.autograd.grad(block(x), x, x), x.requires_grad_()).program
    whole = {step.body.op_names for step in backward.steps if step.op == "vjp"}
    assert whole == {("layer_norm",), ("gelu",), ("silu",), ("rms_norm",), ("attention",)}


VIEWS = [
    lambda x: x.transpose(0, -1),
    lambda x: x[1:],
    lambda x: x[..., ::2],
    lambda x: x[-1:].squeeze(0) if x.ndim > 1 else x,
    lambda x: x[:, None],
    lambda x: x.reshape(-1),
    lambda x: x.unflatten(-1, (2, -1)) if x.shape[-1] % 2 == 0 < x.numel() else x,
    lambda x: x.diagonal(0, 0, -1) if x.ndim > 1 else x,
    lambda x: x.movedim(0, -1),
]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(*[st.lists(st.sampled_from(VIEWS), max_size=4)] * 2)
def test_a_write_through_one_view_shows_through_any_other(writing, reading):
    def function(x):
        target = source = x
        for view in writing:
            target = view(target)
        for view in reading:
            source = view(source)
        before = source + 0
        target.mul_(2).add_(1)
        return before, source, source.expand(2, *source.shape)

    assert_same_values(function, normal(3, 4, 6))


def test_writes_of_every_form():
    def function(x, y):
        out = torch.empty(4, 6, dtype=x.dtype)
        torch.mul(x[:2], 2, out=out[:2])
        out[2:] = x[2:].t_().t()
        y[IDS[0]] += 1
        y.addcdiv_(x, x.abs() + 1)
        y[y > 1] = 0.5
        torch._foreach_mul_([out, y], 3)
        return out, torch.cat([x, y], out=x.new_empty(0))

    assert_same_values(function, normal(4, 6), normal(4, 6) * 2)


def test_a_module_is_left_as_it_was():
    module = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3)).double()
    state = {name: x.clone() for name, x in module.state_dict().items()}

    def step(x):
        module(x).square().sum().backward()
        return module[0].weight.grad, module[1].running_var

    found = traced(step, normal(5, 4))
    assert all(torch.equal(x, state[name]) for name, x in module.state_dict().items())
    assert module[0].weight.grad is None
    assert {"module_0_weight", "module_1_running_var"} <= set(found.inputs)
    for got, want in zip(values_of(found).values(), step(normal(5, 4))):
        np.testing.assert_allclose(got, want, rtol=1e-7, atol=1e-12)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_any_gradient_mode(mode):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).double().eval()
    assert_same_values(mode()(lambda x: F.rms_norm(layer(x), (8,))), normal(2, 3, 8))


def test_a_number_from_item_stays_a_value_of_the_program():
    def function(x):
        return x * min(1.0, 0.5 / (x.norm().item() + 1e-6)), torch.tensor([v * 2 for v in x.tolist()], dtype=x.dtype)

    other = normal(5) * 3
    for got, want in zip(values_of(traced(function, normal(5)), x=other).values(), function(other)):
        np.testing.assert_allclose(got, want, rtol=1e-12)


def test_a_branch_on_a_value_that_torch_gets_wrong_is_no_pass(monkeypatch):
    def function(x):
        return x * 2 if x.exp().sum() > 0 else x * 3

    x = normal(5)
    specrun.assert_accurate(x * 2, function, x)
    # torch and the oracle now disagree on the sum, as they would if torch had a fault.
    monkeypatch.setitem(RULES, "exp", lambda call, x: -RULES["abs"](call, x))
    with pytest.raises(specrun.InconclusiveError, match=r"test_torch_importer.py:\d+: .* torch computed wrongly"):
        specrun.assert_accurate(x * 2, function, x)


def test_a_failure_names_a_branch_that_could_have_gone_either_way():
    def function(x):
        return x * 2 if (x * 0.1).sum() > x.sum() * 0.1 else x * 3

    with pytest.raises(AssertionError, match="goes by a value that rounding or a tie can change"):
        specrun.assert_accurate(normal(9) * 5, function, normal(9))


def test_an_op_that_cannot_be_imported_is_named_with_its_line():
    def function(x):
        y = x + 1
        return torch.linalg.inv(y)

    line = function.__code__.co_firstlineno + 2
    with pytest.raises(specrun.UsageError, match=rf"test_torch_importer.py:{line}: cannot import aten.linalg_inv_ex"):
        traced(function, normal(3, 3))
    assert_same_values(lambda x: (function(x), x + 1)[1], normal(3, 3))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: F.dropout(x, 0.5), "draws random numbers"),
        (lambda x: x + torch.randn_like(x), "draws random numbers"),
        (lambda x: torch.mvlgamma(x.abs() + 2, 2), r"aten.mvlgamma.default \(it needs aten.lgamma"),
        (lambda x: torch.from_numpy(np.exp(x.numpy())), "code outside PyTorch"),
        (lambda x: np.exp(np.asarray(x)), "code outside PyTorch"),
        (lambda x: math.exp(x.sum()), "return a tensor"),
        (lambda x: torch.empty_like(x), "no PyTorch op has written"),
        (lambda x: None, "nothing to check"),
        (lambda x: x.to_sparse(), "dense tensors"),
    ],
)
def test_what_cannot_be_followed_is_an_error(function, message):
    with pytest.raises(specrun.UsageError, match=message):
        traced(function, normal(3, 3))


def test_written_arguments_must_not_overlap():
    x = normal(6)
    assert_same_values(lambda a, b: a.add_(b), x[:3], x[3:])
    with pytest.raises(specrun.UsageError, match="writes to a, which overlaps b"):
        traced(lambda a, b: a.add_(1) + b, x[:4], x[2:])


@pytest.mark.parametrize(
    ("op", "settings_", "causal"),
    [
        (aten._scaled_dot_product_flash_attention.default, (0.0, True), "bottom_right"),
        (aten._scaled_dot_product_efficient_attention.default, (None, True, 0.0, True), True),
        (aten._scaled_dot_product_cudnn_attention.default, (None, True, 0.0, True), True),
    ],
)
def test_the_attention_ops_of_gpus_are_read_by_their_schemas(op, settings_, causal):
    operands = [normal(1, 2, length, 8, dtype=torch.float16) for length in (3, 5, 5)]
    shapes = op(*(x.to("meta") for x in operands), *settings_)
    results = [torch.empty_like(x, device="cpu") if isinstance(x, torch.Tensor) else x for x in shapes]
    recorder = tracer.Tracer()
    recorder.record(op, (*operands, *settings_), {"scale": 0.5}, results)
    inputs = {f"x{i}": x for i, x in enumerate(recorder.inputs)}
    (step,) = recorder.writer.finish({"y": recorder.memory.read(results[0])}, inputs).steps
    assert (step.op, dict(step.attributes)) == ("attention", {"causal": causal, "scale": 0.5})
