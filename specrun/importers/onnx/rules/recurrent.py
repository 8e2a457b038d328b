"""RNN, GRU and LSTM, unrolled over time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from specrun.errors import InvalidValueError
from specrun.importers.onnx.call import Call, along, reshaped, rule
from specrun.importers.onnx.rules.indexing import reversed_sequences
from specrun.importers.onnx.rules.products import linear
from specrun.importers.onnx.rules.shapes import item_of, pieces
from specrun.numerics.formats import INT64
from specrun.ops.symbol import Symbol, as_dtype, ops, zeros_like

type Activation = Callable[[Symbol], Symbol]
type Cell = Callable[[Symbol, Sequence[Symbol]], Sequence[Symbol]]
"""From one time's projected input and the state, the next state. Its first part is the output."""

_DEFAULT_ACTIVATIONS = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}
_ACTIVATIONS = {
    "relu": ops.relu,
    "tanh": ops.tanh,
    "sigmoid": ops.sigmoid,
    "softsign": ops.softsign,
    "softplus": ops.softplus,
}


def _activations(call: Call, direction: int) -> list[Activation]:
    defaults = _DEFAULT_ACTIVATIONS[call.op_type]
    names = call.get("activations", defaults * 2)[direction * len(defaults) :][: len(defaults)]
    if unknown := [name for name in names if name.lower() not in _ACTIVATIONS]:
        raise InvalidValueError(f"its activation {unknown[0]} cannot be imported")
    return [_ACTIVATIONS[name.lower()] for name in names]


def _clipped(call: Call, x: Symbol) -> Symbol:
    return x if (limit := call.get("clip")) is None else ops.clip(x, -limit, limit)


def _gates(x: Symbol, count: int) -> list[Symbol]:
    return pieces(x, -1, (x.shape[-1] // count,) * count)


def _plain_cell(
    call: Call, direction: int, r: Symbol, bias: Any, _: Any, x: Symbol, state: Sequence[Symbol]
) -> list[Symbol]:
    (f,) = _activations(call, direction)
    return [f(_clipped(call, x + linear(state[0], r, bias, transpose_b=True)))]


def _gru_cell(
    call: Call, direction: int, r: Symbol, bias: Any, _: Any, x: Symbol, state: Sequence[Symbol]
) -> list[Symbol]:
    (f, g), (h,) = _activations(call, direction), state
    given, recurrent = _gates(x, 3), _gates(linear(h, r, bias, transpose_b=True), 3)
    update, reset = (f(_clipped(call, a + b)) for a, b in zip(given[:2], recurrent[:2]))
    if call["linear_before_reset"]:
        kept = reset * recurrent[2]
    else:
        weights = pieces(r, 0, (h.shape[1],) * 3)[2]
        kept = linear(reset * h, weights, bias and _gates(bias, 3)[2], transpose_b=True)
    return [(1 - update) * g(_clipped(call, given[2] + kept)) + update * h]


def _lstm_cell(
    call: Call, direction: int, r: Symbol, bias: Any, peepholes: Any, x: Symbol, state: Sequence[Symbol]
) -> list[Symbol]:
    (f, g, squash), (h, c) = _activations(call, direction), state
    sums = _gates(x + linear(h, r, bias, transpose_b=True), 4)

    def gate(position: int, cell: Symbol) -> Symbol:
        peep = sums[position] if peepholes is None else sums[position] + _gates(peepholes, 3)[position] * cell
        return f(_clipped(call, peep))

    entering = gate(0, c)
    c = (1 - entering if call["input_forget"] else gate(2, c)) * c + entering * g(_clipped(call, sums[3]))
    return [gate(1, c) * squash(c), c]


def _unrolled(cell: Cell, x: Symbol, state: Sequence[Symbol], lengths: Symbol | None) -> list[Symbol]:
    """The outputs of all times, and the last state. After a sequence's end its state stays, and its output is zero."""
    outputs = []
    for time in range(x.shape[0]):
        new = cell(item_of(x, 0, time), state)
        if lengths is None:
            state = new
            outputs.append(new[0])
        else:
            runs = along(lengths > time, 0, 2)
            state = [ops.where(runs, after, before) for after, before in zip(new, state, strict=True)]
            outputs.append(ops.where(runs, new[0], 0))
    return [ops.stack(tuple(outputs)), *state]


@rule("RNN", "GRU", "LSTM")
def recurrent(call: Call, x: Symbol, w: Symbol, r: Symbol, *optional: Symbol | None) -> tuple[Symbol, ...]:
    biases, lengths, *starts, peepholes = (*optional, *[None] * 5)[:5]
    is_batch_first, lengths = call.get("layout", 0), lengths and as_dtype(lengths, INT64)
    if is_batch_first:
        x, *starts = (part and ops.transpose(part, (1, 0, 2)) for part in (x, *starts))  # type: ignore[assignment]
    cell = {"RNN": _plain_cell, "GRU": _gru_cell, "LSTM": _lstm_cell}[call.op_type]
    (times, batch, _), runs = x.shape, []

    def backward(sequence: Symbol) -> Symbol:
        return ops.flip(sequence, 0) if lengths is None else reversed_sequences(sequence, lengths, 1, 0)

    for i, is_reversed in enumerate({"forward": [0], "reverse": [1], "bidirectional": [0, 1]}[call["direction"]]):
        own, recurring = _gates(item_of(biases, 0, i), 2) if biases else (None, None)
        rows = reshaped(backward(x) if is_reversed else x, times * batch, x.shape[2])
        projected = reshaped(linear(rows, item_of(w, 0, i), own, transpose_b=True), times, batch, w.shape[1])
        blank = zeros_like(x, shape=(batch, r.shape[2]))
        state = [item_of(start, 0, i) if start else blank for start in starts[: 2 if call.op_type == "LSTM" else 1]]
        step = partial(cell, call, i, item_of(r, 0, i), recurring, peepholes and item_of(peepholes, 0, i))
        y, *state = _unrolled(step, projected, state, lengths)
        runs.append([backward(y) if is_reversed else y, *state])
    outputs, *states = zip(*runs, strict=True)
    y = ops.stack(outputs, 1)
    return ops.transpose(y, (2, 0, 1, 3)) if is_batch_first else y, *(ops.stack(s, is_batch_first) for s in states)
