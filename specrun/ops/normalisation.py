"""`var` and the norms. Variances are taken about the mean; the one-pass E[x²] − E[x]² is not stable."""

import math
from typing import Any

import numpy as np

from specrun.numerics.exact import to_integer
from specrun.numerics.formats import Array, Shape, TensorType
from specrun.numerics.modes import working_format
from specrun.ops import parameters as read
from specrun.ops.base import (
    FLOATS,
    Axis,
    Expanded,
    Gradients,
    Op,
    Site,
    aligned_axes,
    axis_index,
    axis_indices,
    broadcasts_to,
    common_dtype,
    kept_shape,
    require,
)
from specrun.ops.composite import Composite, Errors
from specrun.ops.parameters import Parameter, optional_operand
from specrun.ops.reduction import Reduction, reduced_axes, reduced_count, unreduced
from specrun.ops.sampling import FINITE, POSITIVE, Arguments, Sampler
from specrun.ops.symbol import Symbol, as_dtype, ops, unbroadcast

Axes = tuple[int, ...]
_BATCH_ATTRIBUTES = (Parameter("epsilon", read.number), Parameter("feature_axis", to_integer))


class Moments:
    """The mean and variance over some axes, which are kept, and the errors that they can have."""

    def __init__(self, x: Array, axes: Axes, *, centred: bool = True) -> None:
        self.x, self.axes, self.centred, self.count = x, axes, centred, reduced_count(x.shape, axes)
        self.mean = self.average(x) if centred else np.zeros(kept_shape(x.shape, axes), x.dtype)
        self.deviations = x - self.mean if centred else x
        self.variance = self.average(np.square(self.deviations))

    def average(self, x: Array) -> Array:
        return np.asarray(np.sum(x, self.axes, keepdims=True) / x.dtype.type(self.count))

    def _growth(self, errors: Errors) -> float:
        """The relative error of a sum of this length."""
        return 2 * self.count * errors.sum_roundoff

    def _overflows(self, errors: Errors) -> Array:
        dtype = errors.site.dtype
        squares = np.max(self.deviations**2, self.axes, keepdims=True, initial=0.0)
        # Welford's first step takes the distance from a mean of zero.
        summed = np.maximum(np.maximum(self.variance, np.abs(self.mean)) * self.count, self.mean**2)
        beyond = (summed > working_format(dtype).largest / 2) | (errors.w > 0) & (squares > dtype.format.largest / 2)
        return np.asarray(np.where(beyond & np.isfinite(self.x).all(self.axes, keepdims=True), np.inf, 0.0))

    def mean_error(self, errors: Errors) -> Array:
        if not self.centred:
            return np.zeros(self.mean.shape)
        own = (self._growth(errors) + 2 * errors.u) * self.average(np.abs(self.x)) + errors.w * np.abs(self.mean)
        return np.asarray(own + self.average(errors.carried[0]) + errors.tiny)

    def variance_error(self, errors: Errors) -> Array:
        deviation, carried = np.sqrt(self.variance), np.sqrt(self.average(errors.carried[0] ** 2))
        relative = self._growth(errors) + 8 * errors.u + 4 * errors.w
        # Welford's running mean is rounded at every step, and its errors reach the variance at first order.
        running = 2 * errors.u * self.average(np.abs(self.x)) * self.centred
        first_order = relative * self.variance + 2 * deviation * (running + carried)
        return np.asarray(
            first_order + self.mean_error(errors) ** 2 + carried**2 + errors.tiny + self._overflows(errors)
        )

    def normalised(self, epsilon: float) -> Array:
        return np.asarray(self.deviations / np.sqrt(self.variance + epsilon))

    def normalised_error(self, errors: Errors, epsilon: float) -> Array:
        statistics = self.mean, self.variance, self.mean_error(errors), self.variance_error(errors)
        # In float64, squares overflow here as they do in a kernel.
        overflows = np.isinf(self.variance) & np.isfinite(self.x).all(self.axes, keepdims=True)
        return np.where(overflows, np.inf, _normalised_error(errors, self.x, epsilon, *statistics))


def _normalised_error(
    errors: Errors, x: Array, epsilon: float, mean: Array, variance: Array, mean_error: Any, variance_error: Any
) -> Array:
    """Of (x − mean)·r, which may also be computed as x·r − mean·r."""
    u, w, r = errors.u, errors.w, 1 / np.sqrt(variance + epsilon)
    # The variance cannot fall below zero, however wrong it is.
    least = np.maximum(variance - variance_error, 0) + epsilon
    stretch = np.maximum(1 / np.sqrt(least) / r - 1, 1 - 1 / np.sqrt(variance + variance_error + epsilon) / r)
    stretch = np.where(np.isinf(variance_error) & np.isfinite(variance), np.inf, np.where(r == 0, 0.0, stretch))
    shift = (mean_error + errors.carried[0] + 2 * u * (np.abs(x) + np.abs(mean)) + 2 * w * np.abs(mean)) * r
    return np.asarray(shift * (1 + stretch) + np.abs(x - mean) * r * (stretch + 8 * u + 4 * w) + errors.tiny)


def _affine(normalised: Array, scale: Array | None, offset: Array | None) -> Array:
    scaled = normalised if scale is None else normalised * scale
    return np.asarray(scaled if offset is None else scaled + offset)


def _affine_error(errors: Errors, normalised: Array, error: Array, *parameters: Any) -> Array:
    """`parameters` are the scale and offset, then their own errors; each may be None."""
    scale, offset, scale_error, offset_error = parameters
    rounding = 2 * errors.u + errors.w
    if scale is not None:
        error = error * (np.abs(scale) + scale_error) + np.abs(normalised) * (rounding * np.abs(scale) + scale_error)
    if scale is not None and offset is not None:
        # The product can overflow before the offset brings it back.
        form = errors.site.dtype.format if errors.w else working_format(errors.site.dtype)
        error = np.where(np.abs(normalised * scale) > form.largest * (1 - rounding), np.inf, error)
    return np.asarray(error if offset is None else error + rounding * np.abs(offset) + offset_error)


def check_parameters(x: TensorType, shape: Shape, *parameters: TensorType | None, exactly: bool = False) -> None:
    common_dtype(FLOATS, x)
    for parameter in filter(None, parameters):
        wide_enough = parameter.dtype is x.dtype or (
            parameter.dtype.kind == "float" and parameter.dtype.bits > x.dtype.bits
        )
        require(wide_enough, f"a parameter is {parameter.dtype}; it must be {x.dtype} or a wider float", "dtype")
        fits = parameter.shape == shape if exactly else broadcasts_to(parameter.shape, shape)
        require(fits, f"a parameter has the shape {list(parameter.shape)}, which should be {list(shape)}")


def _plain_moments(x: Symbol, axes: Axes) -> tuple[Symbol, Symbol]:
    """The mean and the variance, with the axes kept."""
    mean = ops.mean(x, axes, True)
    variance = ops.mean(ops.square(x - mean), axes, True)
    # Welford's running mean is rounded at every step, and its errors reach the variance at first order.
    return mean, ops.may_cancel(variance, mean * ops.sqrt(variance))


def _plain_normalised(x: Symbol, mean: Symbol | None, variance: Symbol, epsilon: float) -> tuple[Symbol, Symbol]:
    """(x − mean)·r, which kernels also compute as x·r − mean·r, and r."""
    r = ops.reciprocal(ops.sqrt(variance + epsilon))
    return (x if mean is None else ops.may_round(x) - ops.may_round(mean)) * r, r


def _plain_norm(x: Symbol, axes: Axes, epsilon: float, *, centred: bool) -> tuple[Symbol, Symbol]:
    mean, variance = _plain_moments(x, axes) if centred else (None, ops.mean(ops.square(x), axes, True))
    return _plain_normalised(x, mean, variance, epsilon)


def plain_affine(x: Symbol, scale: Symbol | None, offset: Symbol | None) -> Symbol:
    scaled = x if scale is None else x * as_dtype(scale, x.dtype)
    # Kernels also fold the mean into the offset, and round that.
    return scaled if offset is None else scaled + ops.may_round(as_dtype(offset, x.dtype))


def _norm_gradients(grad: Symbol, x: Symbol, scale: Any, axes: Axes, epsilon: float, *, centred: bool = True) -> Any:
    """The gradient by x, and the product whose sum is the gradient by the scale."""
    return _gradients_from_statistics(
        grad, *_plain_norm(x, axes, epsilon, centred=centred), scale, axes, centred=centred
    )


def _gradients_from_statistics(
    grad: Symbol, normalised: Symbol, r: Symbol, scale: Any, axes: Axes, *, centred: bool
) -> Any:
    scaled = grad if scale is None else grad * as_dtype(scale, grad.dtype)
    rest = scaled - normalised * ops.mean(scaled * normalised, axes, True)
    return (rest - ops.mean(scaled, axes, True) if centred else rest) * r, grad * normalised


class Variance(Composite, Reduction):
    name, summary, kinds = "var", "Σ(x − mean)² / (n − correction)", FLOATS
    parameters = (*Reduction.parameters, Parameter("correction", read.number, 0.0))

    def _scaled(self, site: Site, moments: Moments, x: Array) -> Array:
        freedom = moments.count - site["correction"]
        return np.asarray(x * (moments.count / freedom if freedom > 0 else np.nan)).reshape(site.results[0].shape)

    def compute(self, site: Site, x: Array) -> Array:
        moments = Moments(x, reduced_axes(site))
        return self._scaled(site, moments, moments.variance)

    def undefined(self, site: Site, *operands: Any) -> Array | bool:
        return bool(reduced_count(operands[0].shape, site["axis"]) < site["correction"])

    def error(self, errors: Errors, y: Array, x: Array) -> Array:
        moments = Moments(x, reduced_axes(errors.site))
        return self._scaled(errors.site, moments, moments.variance_error(errors))

    def decompose(self, x: Symbol, axis: Axis, keepdims: bool, correction: float) -> Symbol:
        count = reduced_count(x.shape, axis)
        variance = ops.reshape(
            _plain_moments(x, axis_indices(axis, len(x.shape)))[1], self.infer(x.type, axis, keepdims).shape
        )
        return variance * (count / (count - correction) if count > correction else math.nan) if correction else variance

    def backward(self, grad: Symbol, y: Symbol, x: Symbol, axis: Axis, correction: float, **_: Any) -> Gradients:
        return [
            unreduced(grad, x, axis) * (x - ops.mean(x, axis, True)) * 2 / (reduced_count(x.shape, axis) - correction)
        ]

    def sample(self, draw: Sampler) -> Arguments:
        return super().sample(draw) | {"correction": draw.pick(0.0, 1.0)}


class LayerNorm(Composite):
    family = "normalisation"

    def __init__(self, name: str, summary: str, *parameters: str) -> None:
        self.name, self.summary, self.centred = name, summary, "offset" in parameters
        attributes = Parameter("epsilon", read.number, 1e-5), Parameter("axis", to_integer, -1)
        self.parameters = (Parameter("x"), *map(optional_operand, parameters), *attributes)

    def infer(self, x: TensorType, *parameters: TensorType | None, **attributes: Any) -> TensorType:
        check_parameters(x, x.shape[axis_index(attributes["axis"], x.rank) :], *parameters)
        return x

    def operand_axes(self, site: Site, axis: int) -> list[int | None] | None:
        return aligned_axes(site, axis) if axis < site["axis"] % site.results[0].rank else None

    def _moments(self, site: Site, x: Array) -> Moments:
        return Moments(x, tuple(range(site["axis"] % x.ndim, x.ndim)), centred=self.centred)

    def compute(self, site: Site, x: Array, scale: Array | None, offset: Array | None = None) -> Array:
        return _affine(self._moments(site, x).normalised(site["epsilon"]), scale, offset)

    def error(self, errors: Errors, y: Array, x: Array, scale: Array | None, offset: Array | None = None) -> Array:
        moments, epsilon = self._moments(errors.site, x), errors.site["epsilon"]
        parameters = scale, offset, errors.carried[1], errors.carried[-1]
        return _affine_error(
            errors, moments.normalised(epsilon), moments.normalised_error(errors, epsilon), *parameters
        )

    def decompose(self, x: Symbol, scale: Symbol | None, offset: Symbol | None = None, **attributes: Any) -> Symbol:
        axes = tuple(range(attributes["axis"] % len(x.shape), len(x.shape)))
        return plain_affine(_plain_norm(x, axes, attributes["epsilon"], centred=self.centred)[0], scale, offset)

    def backward(
        self, grad: Symbol, y: Symbol, x: Symbol, scale: Any, offset: Any = None, **attributes: Any
    ) -> Gradients:
        axes = tuple(range(attributes["axis"] % len(x.shape), len(x.shape)))
        by_x, by_scale = _norm_gradients(grad, x, scale, axes, attributes["epsilon"], centred=self.centred)
        return by_x, scale and unbroadcast(by_scale, scale), offset and unbroadcast(grad, offset)

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(FLOATS, (1, 4), FINITE)
        axis = draw.pick(-1, -1, draw.axis(x.rank))
        parameters = {name: draw.maybe(x.like(x.shape[axis:], FINITE), 0.7) for name in self.operand_names[1:]}
        return {"x": x, **parameters, "epsilon": draw.pick(1e-5, 1e-6, 1e-8, 1e-2), "axis": axis}


def _batch_axes(shape: Shape, feature_axis: int) -> Axes:
    feature = axis_index(feature_axis, len(shape))
    return tuple(axis for axis in range(len(shape)) if axis != feature)


def _per_feature(site: Site, *parameters: Array) -> list[Array]:
    shape = site.operands[0].shape
    return [x.reshape(kept_shape(shape, _batch_axes(shape, site["feature_axis"]))) for x in parameters]


def _check_features(x: TensorType, feature_axis: int, *parameters: TensorType) -> Shape:
    features = (x.shape[axis_index(feature_axis, x.rank)],)
    check_parameters(x, features, *parameters, exactly=True)
    return features


def _spread_features(x: Symbol, feature_axis: int, *parameters: Symbol) -> list[Any]:
    shape = kept_shape(x.shape, _batch_axes(x.shape, feature_axis))
    return [ops.reshape(as_dtype(parameter, x.dtype), shape) for parameter in parameters]


def _sample_batch_norm(op: Op, draw: Sampler) -> Arguments:
    x = draw.operand(FLOATS, (2, 4), FINITE)
    axis = draw.pick(1, draw.axis(x.rank))
    require(x.type.size > x.shape[axis], "one value has no variance")
    per_feature = {name: x.like((x.shape[axis],), POSITIVE if name == "var" else FINITE) for name in op.operand_names}
    whole = {name: x for name in op.operand_names if name in ("x", "grad")}
    return per_feature | whole | {"epsilon": draw.pick(1e-5, 1e-3), "feature_axis": axis}


class BatchNormTraining(Composite):
    name, family, result_names = "batch_norm_training", "normalisation", ("y", "mean", "var")
    summary = "x normalised by its own mean and biased variance over all axes but one, and those two"
    parameters = (*read.operands("x", "scale", "offset"), *_BATCH_ATTRIBUTES)

    def infer(self, x: TensorType, *parameters: TensorType, **attributes: Any) -> tuple[TensorType, ...]:
        statistic = TensorType(x.dtype, _check_features(x, attributes["feature_axis"], *parameters))
        return x, statistic, statistic

    def compute(self, site: Site, x: Array, scale: Array, offset: Array) -> tuple[Array, ...]:
        moments = Moments(x, _batch_axes(x.shape, site["feature_axis"]))
        y = _affine(moments.normalised(site["epsilon"]), *_per_feature(site, scale, offset))
        return y, moments.mean.ravel(), moments.variance.ravel()

    def error(self, errors: Errors, results: Any, x: Array, scale: Array, offset: Array) -> tuple[Array, ...]:
        moments, epsilon = Moments(x, _batch_axes(x.shape, errors.site["feature_axis"])), errors.site["epsilon"]
        parameters = _per_feature(errors.site, scale, offset, *errors.carried[1:])
        of_y = _affine_error(
            errors, moments.normalised(epsilon), moments.normalised_error(errors, epsilon), *parameters
        )
        return of_y, moments.mean_error(errors).ravel(), moments.variance_error(errors).ravel()

    def decompose(
        self, x: Symbol, scale: Symbol, offset: Symbol, epsilon: float, feature_axis: int
    ) -> tuple[Symbol, ...]:
        mean, variance = _plain_moments(x, _batch_axes(x.shape, feature_axis))
        statistics = ops.reshape(mean, scale.shape), ops.reshape(variance, scale.shape)
        parameters = _spread_features(x, feature_axis, scale, offset)
        return plain_affine(_plain_normalised(x, mean, variance, epsilon)[0], *parameters), *statistics

    def backward(self, grads: Any, results: Any, x: Symbol, scale: Any, offset: Any, **attributes: Any) -> Gradients:
        grad, axes = grads[0], _batch_axes(x.shape, attributes["feature_axis"])
        wide_scale, mean, by_mean, by_variance = _spread_features(
            x, attributes["feature_axis"], scale, results[1], *grads[1:]
        )
        by_x, by_scale = _norm_gradients(grad, x, wide_scale, axes, attributes["epsilon"])
        by_x = by_x + (by_mean + by_variance * (x - mean) * 2) / reduced_count(x.shape, axes)
        return by_x, as_dtype(ops.sum(by_scale, axes), scale.dtype), as_dtype(ops.sum(grad, axes), offset.dtype)

    def sample(self, draw: Sampler) -> Arguments:
        return _sample_batch_norm(self, draw)


class BatchNormInference(Composite):
    name, family = "batch_norm_inference", "normalisation"
    summary = "(x − mean) / √(var + epsilon) · scale + offset, per feature"
    parameters = (*read.operands("x", "scale", "offset", "mean", "var"), *_BATCH_ATTRIBUTES)

    def infer(self, x: TensorType, *parameters: TensorType, **attributes: Any) -> TensorType:
        _check_features(x, attributes["feature_axis"], *parameters)
        return x

    def compute(self, site: Site, x: Array, *parameters: Array) -> Array:
        scale, offset, mean, variance = _per_feature(site, *parameters)
        return _affine((x - mean) / np.sqrt(variance + site["epsilon"]), scale, offset)

    def error(self, errors: Errors, y: Array, x: Array, *parameters: Array) -> Array:
        scale, offset, mean, variance = _per_feature(errors.site, *parameters)
        *affine_errors, mean_error, variance_error = _per_feature(errors.site, *errors.carried[1:])
        epsilon = errors.site["epsilon"]
        variance_error = variance_error + errors.w * variance + errors.tiny
        error = _normalised_error(errors, x, epsilon, mean, variance, mean_error, variance_error)
        # Kernels scale last, or fold the statistics into a factor and an offset. Either can overflow on the way.
        folded = np.fmax(np.abs(scale), 1) / np.sqrt(variance + epsilon) * np.fmax(np.fmax(np.abs(x), np.abs(mean)), 1)
        error = np.where(np.isfinite(y) & (folded > working_format(errors.site.dtype).largest), np.inf, error)
        return _affine_error(errors, (x - mean) / np.sqrt(variance + epsilon), error, scale, offset, *affine_errors)

    def decompose(self, x: Symbol, *parameters: Symbol, **attributes: Any) -> Symbol:
        scale, offset, mean, variance = _spread_features(x, attributes["feature_axis"], *parameters)
        return plain_affine(_plain_normalised(x, mean, variance, attributes["epsilon"])[0], scale, offset)

    def backward(self, grad: Symbol, y: Symbol, x: Symbol, *parameters: Any, **attributes: Any) -> Gradients:
        scale, _, mean, variance = _spread_features(x, attributes["feature_axis"], *parameters)
        r, axes = ops.rsqrt(variance + attributes["epsilon"]), _batch_axes(x.shape, attributes["feature_axis"])
        by_x, by_scale = grad * scale * r, grad * (x - mean) * r
        spread = by_scale, grad, -by_x, by_scale * scale * r * r * -0.5
        return by_x, *(as_dtype(ops.sum(part, axes), parameter.dtype) for part, parameter in zip(spread, parameters))

    def sample(self, draw: Sampler) -> Arguments:
        return _sample_batch_norm(self, draw)


class BatchNormGrad(Expanded):
    name, family, result_names = "batch_norm_grad", "normalisation", ("dx", "dscale", "doffset")
    summary, accuracy = "the gradients of batch_norm_training, from the mean and variance given", "composite"
    parameters = (*read.operands("x", "scale", "mean", "var", "grad"), *_BATCH_ATTRIBUTES)

    def infer(self, x: TensorType, *others: TensorType, **attributes: Any) -> tuple[TensorType, ...]:
        statistic = TensorType(x.dtype, _check_features(x, attributes["feature_axis"], *others[:3]))
        require(others[3].shape == x.shape, f"grad must have the shape of x, {list(x.shape)}")
        common_dtype(FLOATS, x, others[3])
        return x, statistic, statistic

    def decompose(
        self, x: Symbol, scale: Any, mean: Symbol, variance: Symbol, grad: Symbol, epsilon: float, feature_axis: int
    ) -> Any:
        scale, mean, variance = _spread_features(x, feature_axis, scale, mean, variance)
        (normalised, r), axes = _plain_normalised(x, mean, variance, epsilon), _batch_axes(x.shape, feature_axis)
        by_x, by_scale = _gradients_from_statistics(grad, normalised, r, scale, axes, centred=True)
        return by_x, ops.sum(by_scale, axes), ops.sum(grad, axes)

    def sample(self, draw: Sampler) -> Arguments:
        return _sample_batch_norm(self, draw)


OPS: list[Op] = [
    Variance(),
    BatchNormTraining(),
    BatchNormGrad(),
    BatchNormInference(),
    LayerNorm("layer_norm", "(x − mean) / √(var + epsilon) · scale + offset, from `axis` on", "scale", "offset"),
    LayerNorm("rms_norm", "x / √(mean(x²) + epsilon) · scale, from `axis` on", "scale"),
]
