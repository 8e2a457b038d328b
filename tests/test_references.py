"""`assert_accurate`, `assert_kernel` and `save_spec` with PyTorch references, as a kernel author uses them."""

import dataclasses
import re

import numpy as np
import pytest

torch = pytest.importorskip("torch")
import torch.nn.functional as F  # noqa: E402

import specrun  # noqa: E402
from specrun import UsageError, assert_accurate, assert_kernel, save_spec  # noqa: E402

BF16 = torch.bfloat16


def normal(*shape, dtype=BF16, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed + sum(shape))).to(dtype)


def fails(pattern=None):
    """A failure, which an inconclusive verdict is not."""
    return pytest.raises(AssertionError, match=pattern, check=lambda error: type(error) is AssertionError)


def rms_norm(x, weight, eps=1e-6):
    h = x.float()
    return weight * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype)


def wide_rms_norm(x, weight, eps=1e-6):
    return rms_norm(x.float(), weight.float(), eps).to(x.dtype)


X, WEIGHT = normal(32, 128), 1 + normal(128) / 10


def test_a_kernel_may_be_more_accurate_than_its_reference():
    assert_accurate(rms_norm(X, WEIGHT, 0.5), rms_norm, X, WEIGHT, eps=0.5)
    assert_accurate(wide_rms_norm(X, WEIGHT, 0.5), rms_norm, X, WEIGHT, eps=0.5)
    with fails():
        assert_accurate(wide_rms_norm(X, WEIGHT), rms_norm, X, WEIGHT, eps=0.5)


def test_a_number_beyond_float16_is_not_rounded_to_infinity():
    x = normal(256, dtype=torch.float16) * 1000
    assert_accurate(x / 1e5, lambda x: x / 1e5, x)
    with fails():
        assert_accurate(torch.zeros_like(x), lambda x: x / 1e5, x)


@pytest.mark.parametrize("narrow", [torch.float8_e4m3fn, torch.int8])
def test_a_cast_to_8_bits_must_happen(narrow):
    def reference(x):
        return (x * 16).to(narrow).float()

    x = normal(1024, dtype=torch.float32)
    assert_accurate(reference(x), reference, x)
    with fails():
        assert_accurate(x * 16, reference, x)


def by_hand(q, k, v):
    return ((q.float() @ k.float().mT / 48**0.5).softmax(-1) @ v.float()).to(q.dtype)


def by_torch(q, k, v):
    return F.scaled_dot_product_attention(q.float(), k.float(), v.float()).to(q.dtype)


@pytest.mark.parametrize("reference", [by_hand, by_torch])
def test_upcast_attention_admits_kernels_that_round_their_operands(reference):
    q, k, v = (normal(1, 2, 64, 48, seed=seed) for seed in range(3))
    scaled_first = ((q * 48**-0.5).float() @ k.float().mT).softmax(-1).to(BF16) @ v
    for got in F.scaled_dot_product_attention(q, k, v), scaled_first:
        assert_accurate(got, reference, q, k, v)
    with fails():
        assert_accurate(F.scaled_dot_product_attention(q, k, v, scale=1 / 6.5), reference, q, k, v)


def test_operands_that_were_never_16_bits_may_not_be_rounded():
    a, b = normal(32, 64, dtype=torch.float32), normal(64, 32)
    assert_accurate(a @ b.float(), lambda a, b: a @ b.float(), a, b)
    with fails():
        assert_accurate(a.to(BF16).float() @ b.float(), lambda a, b: a @ b.float(), a, b)


@dataclasses.dataclass
class Pair:
    low: object
    high: object


def test_nested_arguments_and_results():
    def reference(parts, *, scales):
        return {"sum": parts[0] + parts[1], "ends": Pair(parts[0] * scales["a"], [parts[1].amax(0), None])}

    arguments, scales = [X, X.flip(0)], {"a": WEIGHT}
    got = reference(arguments, scales=scales)
    assert_accurate(dict(reversed(got.items())), reference, arguments, scales=scales)
    with fails("ends_high_0 is not accurate"):
        assert_accurate(got | {"ends": Pair(got["ends"].low, [X.amin(0)])}, reference, arguments, scales=scales)
    with fails(r"got 1 array.*the reference gives 3"):
        assert_accurate(got["sum"], reference, arguments, scales=scales)


def test_a_keyword_goes_to_a_reference_that_names_it():
    def reference(a, b, algorithm):
        return a @ b if algorithm == "product" else a + b

    a = normal(32, 32, dtype=torch.float32)
    narrowed = a.to(BF16).float() @ a.to(BF16).float()
    assert_accurate(narrowed, reference, a, a, algorithm="product", precision="bf16")
    with fails():
        assert_accurate(narrowed, reference, a, a, algorithm="product")


def test_numpy_arrays_and_a_reference_that_returns_nothing():
    x = np.linspace(1, 2, 50, dtype=np.float32)
    assert_accurate(x * 2, lambda x: (x.mul_(2), None)[1], x)
    assert x[0] == 1


def test_a_result_in_place_of_the_reference_is_a_usage_error():
    with pytest.raises(UsageError, match="pass the function itself"):
        assert_accurate(X, rms_norm(X, WEIGHT))
    with pytest.raises(UsageError, match="by keyword"):
        assert_accurate(X, "x", X)


def test_expressions_take_numpy_scalars_and_empty_results():
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert_accurate(x.sum(1), "sum(x, axis)", x=x, axis=np.int64(1))
    assert_accurate(x.sum((0, 1)), "sum(x, axes)", x=x, axes=(np.int64(0), 1))
    assert_accurate(x * np.float32(3), "x * y", x=x, y=np.float32(3))
    assert_accurate(x, "sum(x, axes)", x=x, axes=())
    with fails("got 0 array"):
        assert_accurate((), "x + 1", x=x)


def test_a_kernel_runs_on_copies_in_every_layout():
    strides, x = set(), X.clone()

    def kernel(x, weight):
        strides.add((x.stride(), x.storage_offset()))
        return wide_rms_norm(x, weight)

    assert_kernel(kernel, rms_norm, x, WEIGHT)
    assert strides == {((128, 1), 0), ((160, 1), 0), ((1, 32), 0), ((256, 2), 0), ((128, 1), 1)}


def test_a_kernel_that_ignores_the_stride_of_rows_fails():
    def kernel(x, weight):
        assert x.stride(-1) == 1 and weight.is_contiguous()
        return wide_rms_norm(x.as_strided(x.shape, (x.shape[1], 1)), weight)

    with fails("with x in the layout 'padded': result is not accurate"):
        assert_kernel(kernel, rms_norm, X, WEIGHT)
    assert_kernel(kernel, rms_norm, X, WEIGHT, layouts="offset")


def test_a_kernel_may_refuse_a_layout_unless_it_is_demanded():
    def kernel(x, weight):
        if not x.is_contiguous():
            raise ValueError("x must be contiguous")
        return wide_rms_norm(x, weight)

    assert_kernel(kernel, rms_norm, X, WEIGHT)
    with pytest.raises(ValueError, match="called with x in the layout 'transposed'"):
        assert_kernel(kernel, rms_norm, X, WEIGHT, layouts=["transposed"])
    with fails("with weight in the layout 'strided'"):
        assert_kernel(lambda x, w: kernel(x, w.as_strided((128,), (1,))), rms_norm, X, WEIGHT)
    with pytest.raises(UsageError, match="did you mean 'transposed'"):
        assert_kernel(kernel, rms_norm, X, WEIGHT, layouts=["transpose"])


def test_what_the_reference_writes_must_be_written_and_nothing_else():
    def write_cache(cache, keys, slots):
        cache[slots] = keys

    def write_neighbours_too(cache, keys, slots):
        cache[slots + 1] = keys
        cache[slots] = keys

    arguments = normal(16, 8), normal(3, 8), torch.tensor([9, 2, 5])
    assert_kernel(lambda cache, keys, slots: cache.index_copy_(0, slots, keys), write_cache, *arguments)
    for kernel in write_neighbours_too, lambda *_: None:
        with fails("cache_after is not accurate"):
            assert_kernel(kernel, write_cache, *arguments)
    with fails("wrote to keys, which the reference leaves alone"):
        assert_kernel(lambda *x: (write_cache(*x), x[1].zero_())[0], write_cache, *arguments)
    assert torch.equal(arguments[0], normal(16, 8))


def test_an_in_place_kernel_for_a_reference_that_is_not():
    def kernel(x, weight):
        x.copy_(wide_rms_norm(x, weight))

    def spoiling(x, weight):
        return wide_rms_norm(x, weight), x.zero_()[:0].tolist()

    assert_kernel(kernel, rms_norm, X, WEIGHT, in_place="x")
    with fails(re.escape("pass in_place=['x']")):
        assert_kernel(kernel, rms_norm, X, WEIGHT)
    with fails("none of its results"):
        assert_kernel(spoiling, rms_norm, X, WEIGHT, in_place="x")


def test_a_write_between_the_elements_fails():
    def kernel(x):
        if x.stride(0) > x.shape[1]:
            x.as_strided((x.numel(),), (1,))[x.shape[1]] = 0
        return x.mul_(2)

    with fails("between or beside the elements of x"):
        assert_kernel(kernel, lambda x: x.mul_(2), torch.zeros(4, 8).index_fill(1, torch.tensor([3]), 1.5))


def test_a_numpy_kernel():
    x = np.linspace(-3, 3, 600, dtype=np.float32).reshape(20, 30)
    assert_kernel(np.tanh, torch.tanh, x)
    with fails("layout 'transposed'"):
        assert_kernel(lambda x: np.tanh(x.ravel("K")).reshape(x.shape), torch.tanh, x)


def silu_with(backward):
    class Silu(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return F.silu(x)

        @staticmethod
        def backward(context, grad):
            return backward(grad, *context.saved_tensors)

    return Silu.apply


def test_a_backward_of_the_kernels_own_is_checked_unasked():
    right = torch.ops.aten.silu_backward
    assert_kernel(silu_with(right), F.silu, X)
    assert_kernel(silu_with(lambda grad, x: grad.copy_(right(grad, x))), F.silu, X)
    with fails("grad_input is not accurate"):
        assert_kernel(silu_with(lambda grad, x: grad * x.sigmoid()), F.silu, X)
    with fails("layout .*grad_input is not accurate"):
        assert_kernel(silu_with(lambda grad, x: right(grad.as_strided(x.shape, (128, 1)), x)), F.silu, X)
    assert_kernel(silu_with(lambda grad, x: grad), F.silu, X, gradients=False)


def test_arguments_that_require_a_gradient_must_get_it():
    weight = WEIGHT.clone().requires_grad_()
    assert_kernel(wide_rms_norm, rms_norm, X, weight)
    assert weight.grad is None
    with fails("no output of the kernel has a gradient by weight"):
        assert_kernel(lambda x, weight: wide_rms_norm(x, weight.detach()), rms_norm, X, weight)
    with fails("grad_weight is not accurate"):
        assert_kernel(lambda x, weight: wide_rms_norm(x, weight.detach()), rms_norm, X, WEIGHT, gradients=True)
    assert_kernel(lambda x, weight: wide_rms_norm(x, weight).detach(), rms_norm, X, WEIGHT)


def test_modules_have_their_parameters_gradients_compared():
    class Halving(torch.nn.Linear):
        def forward(self, x):
            return F.linear(x, self.weight, (self.bias + self.bias.detach()) / 2)

    reference, kernel, x = torch.nn.Linear(16, 8), Halving(16, 8), normal(32, 16, dtype=torch.float32)
    kernel.load_state_dict(reference.state_dict())
    assert_kernel(reference, reference, x, gradients=True)
    with fails("grad_bias is not accurate"):
        assert_kernel(kernel, reference, x, gradients=True)


def cached_attention_gradient(x, cache, slots):
    cache[slots] = x[0, 0, :3] * 0.7
    leaf = x.detach().requires_grad_()
    out = F.scaled_dot_product_attention(leaf, leaf, leaf * 2, is_causal=True)
    return torch.autograd.grad(out, leaf, torch.ones_like(out) + torch.arange(8))[0], cache


@pytest.mark.parametrize("backend", ["numpy", "torch"])
def test_a_saved_spec_runs_on_any_backend(tmp_path, backend):
    x, cache = normal(1, 2, 6, 8, dtype=torch.float32), normal(10, 8, dtype=torch.float32)
    paths = [
        save_spec(tmp_path / "new" / "rms norm.yaml", rms_norm, X, WEIGHT, eps=1e-5),
        save_spec(tmp_path / "cache.yaml", cached_attention_gradient, x, cache, torch.tensor([7, 0, 3])),
        save_spec(tmp_path / "text.yaml", "x @ transpose(x)", x=cache, precision="tf32"),
    ]
    assert [result.outcome for result in specrun.run(paths[:2], backend=backend)] == ["passed"] * 2
    assert "precision: tf32" in paths[2].read_text()
    assert np.array_equal(np.load(tmp_path / "cache.x.npy"), x.numpy())


def test_a_saved_spec_fails_a_wrong_kernel(tmp_path):
    kernels = tmp_path / "kernels.py"
    kernels.write_text(
        "import specrun\nbackend = specrun.Kernels('torch')\nbackend.op('rsqrt')(lambda x: x**-0.5 * 1.02)"
    )
    (result,) = specrun.run(save_spec(tmp_path / "rms.yaml", rms_norm, X, WEIGHT), backend=kernels)
    assert result.outcome == "failed"


def test_a_spec_that_cannot_be_saved_leaves_nothing(tmp_path):
    with pytest.raises(UsageError, match=r"ends in \.yaml"):
        save_spec(tmp_path / "rms.py", rms_norm, X, WEIGHT)
    with pytest.raises(UsageError, match="cannot import"):
        save_spec(tmp_path / "rms.yaml", torch.lgamma, X)
    assert not list(tmp_path.iterdir())


def test_a_large_argument_is_copied_like_a_small_one():
    def doubled_in_place(x, weight):
        (gradient,) = torch.autograd.grad((weight * x[0, :4]).sum(), weight)
        return x.mul_(2), gradient

    x, weight = normal(2048, 1024), normal(4).requires_grad_()
    before = x.clone()
    assert assert_accurate((x * 2, x[0, :4]), doubled_in_place, x, weight).elements == x.numel() + 4
    assert torch.equal(x, before)
    with fails():
        assert_accurate((x, x[0, :4]), doubled_in_place, x, weight)


@pytest.mark.parametrize("bias", [(), (3,), (2500, 3)])
def test_a_reference_may_branch_on_a_long_product_in_16_bits(bias):
    def reference(x, w, b):
        y = torch.addmm(b, x, w)
        return y if y[-1, 0].item() > 50 else -y

    x, w, b = normal(2500, 8), normal(8, 3), normal(*bias)
    x[-1] = w[:, 0] * 100
    assert_accurate(torch.addmm(b, x, w), reference, x, w, b)
