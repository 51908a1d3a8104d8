"""Runs the formula of an entrywise op, as one NumPy call for each of its steps.

NumPy's functions are vectorized, and they broadcast. A formula of several steps goes through its arrays in blocks, so
that what lies between the steps stays in the cache.
"""

import math
from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np

from mpips.entrywise.formulas import Applied, Formula, Input, Term, steps
from mpips.kernels.allocation import aligned_zeros
from mpips.kernels.binding import flat, in_turn
from mpips.kernels.cpu import dense
from mpips.kernels.device import Call

_BLOCK_ENTRIES = 32768


class _Temporaries:
    """The arrays between the steps, which all blocks share. The first block is the largest, and sets their sizes."""

    def __init__(self) -> None:
        self._memory: dict[Hashable, np.ndarray] = {}

    def take(self, key: Hashable, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        size = math.prod(shape)
        if key not in self._memory:
            self._memory[key] = aligned_zeros(size, dtype)
        return self._memory[key][:size].reshape(shape)


def bind(formula: Formula, *operands: np.ndarray) -> Call:
    """Bind a formula to its inputs and its output. Only the last step writes the output, which may be an input."""
    *inputs, out = operands
    ordered_steps = steps(formula)
    temporaries = _Temporaries()
    if len(ordered_steps) == 1 or out.size <= _BLOCK_ENTRIES:
        calls = _bind_block(ordered_steps, inputs, out, temporaries)
        return calls[0] if len(calls) == 1 else in_turn(*calls)

    block_rows = math.ceil(_BLOCK_ENTRIES * len(out) / out.size)
    calls = []
    for start in range(0, len(out), block_rows):
        rows = slice(start, start + block_rows)
        blocks = [x[rows] if x.ndim == out.ndim and len(x) > 1 else x for x in inputs]
        calls += _bind_block(ordered_steps, blocks, out[rows], temporaries)
    return in_turn(*calls)


def _bind_block(
    ordered_steps: Sequence[Applied], inputs: Sequence[np.ndarray], out: np.ndarray, temporaries: _Temporaries
) -> list[Call]:
    arrays: dict[Term, np.ndarray] = {Input(position): x for position, x in enumerate(inputs)}
    calls: list[Call] = []
    for step in ordered_steps:
        arguments = [np.array(term, out.dtype) if isinstance(term, float) else arrays[term] for term in step.arguments]
        if step is ordered_steps[-1]:
            result = out
        else:
            shape = np.broadcast_shapes(*(x.shape for x in arguments))
            result = temporaries.take(step, shape, np.dtype(bool) if step.is_condition else out.dtype)
        arrays[step] = result

        if step.function in _KERNELS:
            calls += _bind_kernel(step, arguments, result, temporaries)
        else:
            calls.append(partial(getattr(np, step.function), *arguments, out=result))
    return calls


def _bind_kernel(
    step: Applied, arguments: Sequence[np.ndarray], out: np.ndarray, temporaries: _Temporaries
) -> list[Call]:
    """Bind a kernel of our own. It takes flat arrays, so an argument that broadcasts is first written out."""
    calls: list[Call] = []
    flat_arguments = []
    for term, argument in zip(step.arguments, arguments, strict=True):
        whole = argument
        if argument.shape != out.shape:
            whole = temporaries.take((step, term), out.shape, argument.dtype)
            if isinstance(term, float):
                whole.fill(term)
            else:
                calls.append(partial(np.copyto, whole, argument))
        flat_arguments.append(flat(whole))
    calls.append(partial(_KERNELS[step.function], *flat_arguments, flat(out)))
    return calls


_KERNELS = {"where": dense.where, "erf": dense.erf}
"""For the functions that NumPy lacks, or cannot write into a given array."""
