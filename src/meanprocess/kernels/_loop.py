"""The block loop, compiled: distance, kernel, weights and the sum into bags in one pass, with no block stored.

A kernel reaches it as a sum of products of factors, each a formula of some scaled columns. The formulas are here too,
because Numba notices a change only in the file of the function that it cached.
"""

# Numba calls these functions with other arguments than their Python signatures show.
# mypy: disable-error-code="call-arg, call-overload, var-annotated, untyped-decorator, no-untyped-call, typeddict-item"

import math
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pickle import UnpicklingError
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core import event, types
from numba.core.caching import FunctionCache
from numba.extending import intrinsic, overload

from meanprocess._types import Array, Indices

DOT, GAUSSIAN, MATERN12, MATERN32, MATERN52 = range(5)
# So many points' columns and values stay in the first-level cache.
_STRIP = 256
_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz", "arcp", "nnan", "ninf"}}
_helper = numba.njit(**_OPTIONS, forceinline=True, no_cpython_wrapper=True, _nrt=False)


class Program(NamedTuple):
    """Factor f is `amplitudes`[f] × `formulas`[f] of the columns from `columns`[f] up to `columns`[f + 1].

    Term t is the product of the factors `factors`[`terms`[t] : `terms`[t + 1]].
    """

    formulas: Indices
    amplitudes: Array
    columns: Indices
    factors: Indices
    terms: Indices


class Bags(NamedTuple):
    """Bag a is the rows of `points` from `starts`[a] up to `starts`[a + 1], each with its weight."""

    points: Array
    weights: Array
    starts: Indices


@intrinsic
def _like(_: Any, example: Any, number: Any) -> Any:
    """A number in the precision of another. A bare literal would turn single precision into double."""
    return example(example, number), lambda context, builder, _, given: context.cast(builder, given[1], number, example)


@intrinsic
def _power_of_two(_: Any, exponent: Any) -> Any:
    whole, bias, shift = (types.int32, 127, 23) if exponent == types.float32 else (types.int64, 1023, 52)

    def build(context: Any, builder: Any, _: Any, given: Any) -> Any:
        # Vector units convert only to 32-bit integers.
        bits = context.cast(builder, context.cast(builder, given[0], exponent, types.int32), types.int32, whole)
        bits = builder.shl(builder.add(bits, bits.type(bias)), bits.type(shift))
        return builder.bitcast(bits, given[0].type)

    return exponent(exponent), build


def _decay(distance: Any) -> Any:
    """exp(−distance), which the C library's would not vectorise."""


@overload(_decay, jit_options={**_OPTIONS, "forceinline": True})
def _decay_for(distance: Any) -> Any:
    kind, degree, far = (np.float32, 6, 40.0) if distance == types.float32 else (np.float64, 12, 200.0)
    # 2ˣ on (−½, ½) by its Taylor series, highest power first. Going no farther avoids slow subnormal numbers.
    series = tuple(kind(math.log(2) ** power / math.factorial(power)) for power in range(degree, -1, -1))
    limit, factor = kind(far), kind(-1 / math.log(2))

    def decay(distance: Any) -> Any:
        exponent = min(distance, limit) * factor
        whole = np.rint(exponent)
        total = series[0]
        for index in range(1, degree + 1):
            total = total * (exponent - whole) + series[index]
        return total * _power_of_two(whole)

    return decay


@_helper
def _profile(formula: int, q: Any) -> Any:
    """A kernel and −2 ∂k/∂q, where q is the squared distance times the kernel's own constant."""
    if formula == GAUSSIAN:
        value = _decay(q)
        return value, value + value
    r = math.sqrt(q)
    decay = _decay(r)
    if formula == MATERN12:
        # There is no slope at zero, but the distance that it multiplies is zero too.
        return decay, decay / max(r, _like(q, 1e-12))
    if formula == MATERN32:
        return decay + r * decay, decay
    third = _like(q, 1 / 3)
    return decay + (r + third * q) * decay, third * (decay + r * decay)


@_helper
def _apply(formula: int, amplitude: Any, size: int, value: Any, slope: Any, factor: int) -> None:
    for j in range(size):
        height, fall = _profile(formula, value[factor, j])
        value[factor, j] = amplitude * height
        if slope is not None:
            slope[factor, j] = amplitude * fall


@_helper
def _evaluate(program: Program, x: Array, i: int, strip: Array, size: int, value: Array, slope: Any) -> None:
    """Every factor, and its slope if there is room for one, between point i and each point of a strip."""
    for factor in range(program.formulas.size):
        formula, amplitude = program.formulas[factor], program.amplitudes[factor]
        for j in range(size):
            value[factor, j] = 0
        for column in range(program.columns[factor], program.columns[factor + 1]):
            own = x[i, column]
            if formula == DOT:
                for j in range(size):
                    value[factor, j] += own * strip[column, j]
            else:
                for j in range(size):
                    gap = own - strip[column, j]
                    value[factor, j] += gap * gap
        # With a constant formula, each of these becomes a vectorised loop of its own.
        if formula == GAUSSIAN:
            _apply(GAUSSIAN, amplitude, size, value, slope, factor)
        elif formula == MATERN12:
            _apply(MATERN12, amplitude, size, value, slope, factor)
        elif formula == MATERN32:
            _apply(MATERN32, amplitude, size, value, slope, factor)
        elif formula == MATERN52:
            _apply(MATERN52, amplitude, size, value, slope, factor)


@_helper
def _load(b: Bags, start: int, size: int, bag: int, strip: Array, owner: Indices) -> int:
    """Lay a run of points out by column, note each one's bag, and give the last."""
    for j in range(size):
        while b.starts[bag + 1] <= start + j:
            bag += 1
        owner[j] = bag
        for column in range(strip.shape[0]):
            strip[column, j] = b.points[start + j, column]
    return bag


def _add_products(
    program: Program, a: Bags, b: Bags, first: int, last: int, upper: bool, work: Array, owner: Indices, out: Array
) -> None:
    count = program.formulas.size
    value, total, product, strip = work[:count], work[2 * count], work[2 * count + 1], work[2 * count + 2 :]
    bag = first
    for start in range(b.starts[first], b.starts[last], _STRIP):
        size = min(_STRIP, b.starts[last] - start)
        bag = _load(b, start, size, bag, strip, owner)
        for row in range(bag + 1 if upper else a.starts.size - 1):
            for j in range(size):
                total[j] = 0
            for i in range(a.starts[row], a.starts[row + 1]):
                _evaluate(program, a.points, i, strip, size, value, None)
                weight = a.weights[i]
                for term in range(program.terms.size - 1):
                    head = program.factors[program.terms[term]]
                    if program.terms[term + 1] == program.terms[term] + 1:
                        for j in range(size):
                            total[j] += weight * value[head, j]
                        continue
                    for j in range(size):
                        product[j] = weight * value[head, j]
                    for place in range(program.terms[term] + 1, program.terms[term + 1]):
                        factor = program.factors[place]
                        for j in range(size):
                            product[j] *= value[factor, j]
                    for j in range(size):
                        total[j] += product[j]
            weights = b.weights[start:]
            if b.starts.size == b.weights.size + 1 and bag - owner[0] + 1 == size:
                target = out[row, owner[0] :]
                for j in range(size):
                    target[j] += weights[j] * total[j]
            else:
                for j in range(size):
                    out[row, owner[j]] += weights[j] * total[j]


def _add_slopes(
    program: Program,
    a: Bags,
    b: Bags,
    first: int,
    last: int,
    upper: bool,
    work: Array,
    owner: Indices,
    coefficients: Array,
    by_factor: Array,
    by_column: Array,
) -> None:
    count = program.formulas.size
    value, slope, strip = work[:count], work[count : 2 * count], work[2 * count + 2 :]
    pair, pull, bag = work[2 * count], work[2 * count + 1], first
    for start in range(b.starts[first], b.starts[last], _STRIP):
        size = min(_STRIP, b.starts[last] - start)
        bag = _load(b, start, size, bag, strip, owner)
        for row in range(bag + 1 if upper else a.starts.size - 1):
            for j in range(size):
                times = 1 + np.sign(owner[j] - row) if upper else 1
                pair[j] = times * coefficients[row, owner[j]] * b.weights[start + j]
            for i in range(a.starts[row], a.starts[row + 1]):
                _evaluate(program, a.points, i, strip, size, value, slope)
                for term in range(program.terms.size - 1):
                    for place in range(program.terms[term], program.terms[term + 1]):
                        factor, weight = program.factors[place], a.weights[i]
                        for j in range(size):
                            pull[j] = weight * pair[j]
                        for other in range(program.terms[term], program.terms[term + 1]):
                            if other != place:
                                partner = program.factors[other]
                                for j in range(size):
                                    pull[j] *= value[partner, j]
                        total, dot = _like(weight, 0), program.formulas[factor] == DOT
                        if not dot:
                            for j in range(size):
                                total += pull[j] * value[factor, j]
                                pull[j] *= slope[factor, j]
                        by_factor[factor] += total
                        for column in range(program.columns[factor], program.columns[factor + 1]):
                            own, total = a.points[i, column], _like(weight, 0)
                            if dot:
                                for j in range(size):
                                    total += pull[j] * own * strip[column, j]
                            else:
                                for j in range(size):
                                    gap = own - strip[column, j]
                                    total += pull[j] * gap * gap
                            by_column[column] += total


class _Cache(FunctionCache):
    """Numba's own stops at a file that a crash or a full disk has left empty or cut short."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # A damaged pickle can raise any.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError, EOFError, UnpicklingError):
            super().save_overload(sig, data)


def _compiled(function: Callable[..., None]) -> Any:
    compiled = numba.njit(**_OPTIONS, _nrt=False)(function)
    with suppress(RuntimeError):  # Neither the installation nor the home folder can be written to.
        compiled._cache = _Cache(function)
    return compiled


_products, _slopes = _compiled(_add_products), _compiled(_add_slopes)


class _Announcer(event.Listener):
    def on_start(self, happening: Any) -> None:
        if happening.data["dispatcher"] in (_products, _slopes):
            _announce()

    def on_end(self, _: Any) -> None:
        pass


@cache
def _announce() -> None:
    print("meanprocess: compiling its inner loop, which takes a few seconds the first time.", file=sys.stderr)


event.register("numba:compile", _Announcer())


def _scratch(program: Program, a: Bags) -> tuple[Array, Indices]:
    rows = 2 * program.formulas.size + 2 + a.points.shape[1]
    return np.empty((rows, _STRIP), a.points.dtype), np.empty(_STRIP, np.intp)


def add_products(program: Program, a: Bags, b: Bags, run: range, upper: bool, out: Array) -> None:
    """Add ⟨aᵢ, bⱼ⟩ to `out` for the bags j in `run`. If `upper`, only entries with i ≤ j are sure to be there."""
    _products(program, a, b, run.start, run.stop, upper, *_scratch(program, a), out)


def slopes(program: Program, a: Bags, b: Bags, run: range, upper: bool, coefficients: Array) -> Array:
    """Σᵢⱼ `coefficients`ᵢⱼ ∂⟨aᵢ, bⱼ⟩ over the bags j in `run`: by each factor's log amplitude, then by column.

    A column's is in its log length scale, or in its log variance under `DOT`. If `upper`, `a` is `b`, the coefficients
    are symmetric, and each pair is visited once.
    """
    sums = np.zeros(program.formulas.size + a.points.shape[1])
    parts = np.split(sums, [program.formulas.size])
    _slopes(program, a, b, run.start, run.stop, upper, *_scratch(program, a), coefficients, *parts)
    return sums
