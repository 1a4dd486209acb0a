"""The inner loops. Numba's cache watches one file, so their vector steps are in here too.

The steps are written as LLVM vectors because the compiler, left to itself, either keeps table
look-ups scalar or turns them into gather instructions, which take twice as long.

A column is an address and a stride in bytes, so one loop serves every memory layout. `zero` is
of the columns' type. Nothing checks bounds: see `ctxnorm.kernels.grouped.unchecked_access`.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ctxnorm.kernels.compiling import compiled

_INT32, _DOUBLE = ir.IntType(32), ir.DoubleType()
# The rows that all columns of a call go through together, while those rows are in the cache.
_TILE = 8192
_ROWS_A_STEP = 8
_STRETCH = 128
# How many rows ahead the values, and the entries of a table too large for the cache, are fetched.
_VALUES_AHEAD = 192
_ENTRIES_AHEAD = 48


def _load(builder: Any, address: Any, kind: Any) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1)


def _store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=1)


def _offset(builder: Any, address: Any, count: int, size: Any) -> Any:
    size = address.type(size) if isinstance(size, int) else size
    return builder.add(address, builder.mul(address.type(count), size))


def _gathered(builder: Any, addresses: list[Any], kind: Any) -> Any:
    vector = ir.VectorType(kind, len(addresses))(ir.Undefined)
    for lane, address in enumerate(addresses):
        vector = builder.insert_element(vector, _load(builder, address, kind), _INT32(lane))
    return vector


def _widened(builder: Any, vector: Any) -> Any:
    doubles = ir.VectorType(_DOUBLE, vector.type.count)
    return vector if vector.type == doubles else builder.fpext(vector, doubles)


def _shuffled(builder: Any, first: Any, second: Any, lanes: range) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INT32, len(lanes))(list(lanes)))


def _any(builder: Any, flags: Any) -> Any:
    bits = ir.IntType(flags.type.count)
    return builder.icmp_unsigned("!=", builder.bitcast(flags, bits), bits(0))


@intrinsic
def _prefetch(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.inttoptr(arguments[0], ir.IntType(8).as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _INT32, _INT32, _INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], kind)
        builder.call(function, [pointer, _INT32(0), _INT32(3), _INT32(1)])

    return types.void(types.int64), generate


@intrinsic
def _value(typing: Any, address: Any, zero: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _load(builder, arguments[0], arguments[1].type)

    return zero(types.int64, zero), generate


@intrinsic
def _lanes_from(typing: Any, address: Any, lanes: Any) -> Any:
    """As many integers as `lanes` has, as a tuple, which stays in registers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _load(builder, arguments[0], arguments[1].type)

    return lanes(types.int64, lanes), generate


@intrinsic
def _add_row(typing: Any, starts: Any, strides: Any, row: Any, zero: Any, entry: Any) -> Any:
    """Add a row of some columns to an entry (shifts, sums, squares). True if one was NaN."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        starts, strides, row, zero, entry = arguments
        lanes = range(starts.type.count)
        addresses = [
            builder.add(
                builder.extract_value(starts, lane),
                builder.mul(row, builder.extract_value(strides, lane)),
            )
            for lane in lanes
        ]
        values = _widened(builder, _gathered(builder, addresses, zero.type))
        is_gap = builder.fcmp_unordered("uno", values, values)
        gaps = builder.fsub(values, _load(builder, entry, values.type))
        gaps = builder.select(is_gap, values.type(None), gaps)
        for part, terms in ((1, gaps), (2, builder.fmul(gaps, gaps))):
            address = _offset(builder, entry, part, 8 * len(lanes))
            _store(builder, address, builder.fadd(_load(builder, address, terms.type), terms))
        return _any(builder, is_gap)

    return types.boolean(starts, strides, types.int64, zero, types.int64), generate


def _rescaling_step(n_rows: int) -> Any:
    """Rescale consecutive rows of a column by their groups' pairs. True if one was infinite."""

    @intrinsic
    def step(
        typing: Any, source: Any, stride: Any, zero: Any, codes: Any, pairs: Any, out: Any, how: Any
    ) -> Any:
        return types.boolean(
            types.int64, types.int64, zero, *[types.int64] * 3, types.boolean
        ), generate

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source, stride, zero, codes, pairs, out, divides = arguments
        narrow, rows = ir.VectorType(zero.type, n_rows), range(n_rows)
        is_dense = builder.icmp_signed("==", stride, stride.type(context.get_abi_sizeof(zero.type)))
        with builder.if_else(is_dense) as (dense, strided):
            with dense:
                whole = _load(builder, source, narrow), builder.block
            with strided:
                addresses = [_offset(builder, source, row, stride) for row in rows]
                pieced = _gathered(builder, addresses, zero.type), builder.block
        loaded = builder.phi(narrow)
        loaded.add_incoming(*whole)
        loaded.add_incoming(*pieced)
        values = _widened(builder, loaded)

        parts = []
        for row in rows:
            code = builder.zext(_load(builder, _offset(builder, codes, row, 4), _INT32), pairs.type)
            parts.append(
                _load(builder, _offset(builder, pairs, 16, code), ir.VectorType(_DOUBLE, 2))
            )
        while len(parts) > 2:
            both = range(2 * parts[0].type.count)
            halves = zip(parts[::2], parts[1::2], strict=True)
            parts = [_shuffled(builder, first, second, both) for first, second in halves]
        location, scale = (
            _shuffled(builder, parts[0], parts[-1], range(at, 2 * n_rows, 2)) for at in (0, 1)
        )

        infinity = values.type([np.inf] * n_rows)
        has_scale = builder.fcmp_ordered(">", scale, values.type(None))
        gaps = builder.fsub(values, location)
        # A true division, so that a row gets the same bits as from NumPy in a small call.
        quotient = builder.fdiv(gaps, builder.select(has_scale, scale, infinity))
        result = builder.select(divides, quotient, builder.fmul(gaps, scale))
        _store(builder, out, result if narrow == result.type else builder.fptrunc(result, narrow))
        is_high = builder.fcmp_ordered("==", values, infinity)
        is_low = builder.fcmp_ordered("==", values, values.type([-np.inf] * n_rows))
        return _any(builder, builder.or_(is_high, is_low))

    return step


_rescale_rows, _rescale_row = _rescaling_step(_ROWS_A_STEP), _rescaling_step(1)


@compiled
def census(codes: np.ndarray, sizes: np.ndarray, first: np.ndarray) -> int:
    """Count the rows of each group, and list the rows that start one. Returns how many do."""
    n_found = np.uint64(0)
    for row in range(len(codes)):
        # Without a branch, at the cost of a spare place in `first`.
        first[n_found] = row
        n_found += np.uint64(sizes[codes[row]] == 0)
        sizes[codes[row]] += 1
    return int(n_found)


@compiled
def seed(
    start: int, stride: int, zero: Any, codes: np.ndarray, first: np.ndarray, shifts: np.ndarray
) -> None:
    """Give each group that has a value of a column the first of them as its shift."""
    left, entries = 0, np.int64(shifts.ctypes.data)
    for at, row in enumerate(first):
        if at + 2 * _ENTRIES_AHEAD < len(first):
            farther, later = first[at + 2 * _ENTRIES_AHEAD], first[at + _ENTRIES_AHEAD]
            _prefetch(start + farther * stride)
            _prefetch(np.int64(codes.ctypes.data) + 4 * farther)
            _prefetch(entries + shifts.strides[0] * codes[np.uint64(later)])
        value = _value(start + row * stride, zero)
        shifts[codes[np.uint64(row)]] = value
        left += np.isnan(value)
    for row in range(len(codes)):
        if not left:
            return
        if np.isnan(shifts[codes[row]]):
            shifts[codes[row]] = _value(start + row * stride, zero)
            left -= not np.isnan(shifts[codes[row]])
    for group in range(len(shifts)):
        if np.isnan(shifts[group]):
            shifts[group] = 0


@compiled
def accumulate(
    places: np.ndarray,
    zero: Any,
    lanes: tuple[int, ...],
    codes: np.ndarray,
    table: np.ndarray,
    missing: np.ndarray,
    looks_ahead: bool,
) -> bool:
    """Add all rows to `table` (bundles, groups, 3, lanes), and their NaN to `missing`.

    `places` is (2, bundles * lanes): addresses, then strides. True if there was a NaN.
    """
    n_rows, width, has_gaps = len(codes), len(lanes), False
    for tile in range(0, n_rows, _TILE):
        for bundle in range(len(table)):
            starts = _lanes_from(places[0, bundle * width :].ctypes.data, lanes)
            strides = _lanes_from(places[1, bundle * width :].ctypes.data, lanes)
            entries = np.int64(table[bundle].ctypes.data)
            for row in range(tile, min(tile + _TILE, n_rows)):
                if not row & 7:
                    for lane in range(len(lanes)):
                        _prefetch(starts[lane] + (row + _VALUES_AHEAD) * strides[lane])
                if looks_ahead and row + _ENTRIES_AHEAD < n_rows:
                    later = entries + 24 * width * codes[np.uint64(row + _ENTRIES_AHEAD)]
                    _prefetch(later)
                    _prefetch(later + 24 * width - 1)
                code = codes[np.uint64(row)]
                if _add_row(starts, strides, row, zero, entries + 24 * width * code):
                    has_gaps = True
                    for lane in range(len(lanes)):
                        value = _value(starts[lane] + row * strides[lane], zero)
                        missing[np.uint64(bundle * width + lane), code] += np.isnan(value)
    return has_gaps


@compiled
def finish(sums: np.ndarray, count: np.ndarray, pairs: np.ndarray) -> tuple[float, float]:
    """Turn a column's (groups, 3) into (mean, squares).

    Returns about the largest magnitude, which is not finite if a sum is not, and the most that
    the subtraction cancelled, as a factor.
    """
    largest, cancelled, poison = 0.0, 1.0, 0.0
    for group in range(len(count)):
        shift, total, squares = sums[group, 0], sums[group, 1], sums[group, 2]
        step = total / max(count[group], 1)
        rest = max(squares - step * total, 0.0)
        pairs[group, 0], pairs[group, 1] = shift + step, rest
        poison += squares
        largest = max(largest, abs(shift) + abs(step))
        if squares > cancelled * rest:
            cancelled = squares / rest
    return largest + np.sqrt(poison), cancelled


@compiled
def merge(count: np.ndarray, pairs: np.ndarray, more: np.ndarray, others: np.ndarray) -> None:
    """Add to each (mean, squares) of `count` rows the other, of `more` rows."""
    for cell in range(len(count)):
        share = more[cell] / max(count[cell] + more[cell], 1.0)
        gap = others[cell, 0] - pairs[cell, 0]
        if share > 0.5:
            pairs[cell, 0] = others[cell, 0] - (1 - share) * gap
        else:
            pairs[cell, 0] += share * gap
        pairs[cell, 1] += others[cell, 1] + count[cell] * share * gap * gap


@compiled
def to_deviations(
    count: np.ndarray,
    mean: np.ndarray,
    squares: np.ndarray,
    unit: float,
    rounding: float,
    is_thin: np.ndarray,
) -> tuple[float, float, float, float, float]:
    """Turn a column's squares into deviations, and mark the groups that have none to speak of.

    Returns the count, mean and squares of all rows, and the freedom and squares of the rest.
    """
    n = total = freedom = pooled = within = 0.0
    inverse, deviations = 1 / unit, np.empty(_STRETCH)
    for start in range(0, len(count), _STRETCH):
        counts, means = count[start : start + _STRETCH], mean[start : start + _STRETCH]
        own = squares[start : start + _STRETCH]
        for at in range(len(own)):
            deviations[at] = own[at]
        # On their own and side by side, the roots become vector code.
        for at in range(len(own)):
            deviations[at] = unit * np.sqrt(deviations[at] / max(counts[at] - 1, 1.0))
        for at in range(len(own)):
            n += counts[at]
            total += counts[at] * (means[at] * inverse)
            within += own[at]
            if deviations[at] > rounding * abs(means[at]):
                freedom += counts[at] - 1
                pooled += own[at]
            else:
                is_thin[start + at] = True
            own[at] = deviations[at]
    center, rest, between = total / max(n, 1), 0.0, 0.0
    for group in range(len(count)):
        gap = mean[group] * inverse - center
        rest += count[group] * gap
        between += count[group] * gap * gap
    step = rest / max(n, 1)
    return n, (center + step) * unit, within + max(between - step * rest, 0.0), freedom, pooled


@compiled
def rescale(
    places: np.ndarray,
    zero: Any,
    codes: np.ndarray,
    pairs: np.ndarray,
    targets: np.ndarray,
    divides: bool,
    looks_ahead: bool,
) -> bool:
    """Write each column to the address in `targets`, by `pairs` (columns, groups, 2).

    True if a value was infinite.
    """
    n_rows, size, has_infinity = len(codes), np.full(1, zero).itemsize, False
    at = np.int64(codes.ctypes.data)
    for tile in range(0, n_rows, _TILE):
        stop = min(tile + _TILE, n_rows)
        tail = stop - stop % _ROWS_A_STEP
        for column in range(len(targets)):
            start, stride, out = places[0, column], places[1, column], targets[column]
            table = np.int64(pairs[column].ctypes.data)
            for row in range(tile, tail, _ROWS_A_STEP):
                _prefetch(start + (row + _VALUES_AHEAD) * stride)
                _prefetch(out + (row + _VALUES_AHEAD) * size)
                if looks_ahead and row + _ENTRIES_AHEAD + _ROWS_A_STEP <= n_rows:
                    for later in range(_ROWS_A_STEP):
                        _prefetch(table + 16 * codes[np.uint64(row + _ENTRIES_AHEAD + later)])
                source, target = start + row * stride, out + row * size
                has_infinity |= _rescale_rows(
                    source, stride, zero, at + 4 * row, table, target, divides
                )
            for row in range(tail, stop):
                source, target = start + row * stride, out + row * size
                has_infinity |= _rescale_row(
                    source, stride, zero, at + 4 * row, table, target, divides
                )
    return has_infinity


@compiled
def mark(values: np.ndarray, low: int, is_present: np.ndarray) -> None:
    for row in range(len(values)):
        is_present[np.uint64(values[row] - low)] = True


@compiled
def look_up(values: np.ndarray, low: int, table: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(values)):
        out[row] = table[np.uint64(values[row] - low)]
