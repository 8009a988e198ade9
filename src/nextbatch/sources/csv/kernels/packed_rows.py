"""Packs parsed rows for the cache, each column in a narrow dtype, and unpacks them into a batch.

A packed row is its values and then a check word. With a hash of the values, that adds up to a mark that
depends on the row's number. A row that is unwritten, half written or damaged has another sum.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numba.core import cgutils

from nextbatch.core.trees import Array
from nextbatch.sources.csv.kernels.bits import prefetch, read_at
from nextbatch.sources.csv.kernels.compiling import entry, inner, instructions
from nextbatch.sources.csv.kernels.interface import DTYPES, Request
from nextbatch.sources.csv.kernels.vectors import (
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    VECTOR_WIDTH,
    Builder,
    Fields,
    Memory,
    Vec,
    transposed,
)
from nextbatch.sources.csv.kernels.write import write

_ELEMENTS = {
    np.dtype(name): element
    for name, element in {
        "u1": I8,
        "i1": I8,
        "u2": I16,
        "i2": I16,
        "i4": I32,
        "f4": F32,
        "i8": I64,
        "f8": F64,
    }.items()
}
FORMS = tuple(_ELEMENTS)  # the dtypes of packed values, narrowest first
WORD = 4  # bytes
PADDING = 64  # bytes that vector loads may touch after the last row

# The columns of `Moves.groups`. A group is values of one form that lie side by side in a packed row.
GROUP_FORM = 0  # a position in FORMS
GROUP_OFFSET = 1  # in bytes, within the packed row
GROUP_FIRST = 2  # its first entry in `Moves.places`
GROUP_COUNT = 3
GROUP_IS_RUN = 4  # its places follow one another
GROUP_DTYPE = 5  # of the array that has the values unpacked, as a position in DTYPES
GROUP_ADDRESS = 6  # of that array
GROUP_ROW_BYTES = 7  # of that array
GROUP_FIELDS = 8

# What `unpack` says of a row.
UNPACKED, ABSENT, DAMAGED = range(3)

_GOLDEN = 0x9E3779B1  # odd, so that no row's mark is 0, which is the sum of an unwritten row
_MIXING_SHIFT = 15  # a product carries only low bits into high ones, and this the other way
_WORD_MASK = 0xFFFFFFFF
_BYTES_AHEAD = 1024  # are fetched while a row is checked; the CPU follows longer rows by itself
_WIDEST_GAP = 4096  # bytes between two rows that are still read together
_LINE = 64  # bytes of the CPU's cache


class Moves(NamedTuple):
    """Between packed rows and the rows of some arrays."""

    groups: Array  # (n, GROUP_FIELDS) int64
    places: Array  # uint32: where each packed value stands in a row of its array


class Slab(NamedTuple):
    """The few rows that are being unpacked."""

    addresses: Array  # int64: of each packed row, and then of the one that comes next
    numbers: Array  # int64: the row of the output that each is for
    values: Array  # float64: their values that are still to be scaled, for `write`
    firsts: Array  # uint32: where each row starts in `values`


class Stored(NamedTuple):
    """The packed rows of a file, which is written a piece at a time."""

    mapped: Array  # uint8: all of them
    mapped_rows: int  # the first ones, which are taken from there
    room: Array  # uint8: for some neighbours among the others
    row_bytes: int
    descriptor: int  # to read those from
    start: int  # of the first row in the file
    pread: int  # the address of that C function
    is_written: Array  # uint8 for each piece
    piece_shift: int  # a piece has 2 to this power rows


@contextmanager
def _loop(builder: Builder, start: Vec, stop: Vec, step: int = 1) -> Iterator[Vec]:
    with cgutils.for_range_slice(builder.ir, start.value, stop.value, I64(step)) as (at, _):
        yield Vec(builder.ir, at)


class _Group:
    """A row of `Moves.groups`, while instructions are emitted for it."""

    def __init__(self, builder: Builder, moves: Fields, number: Vec) -> None:
        self._builder, self._places = builder, moves.places
        fields = [moves.groups.load(number * GROUP_FIELDS + column) for column in range(GROUP_FIELDS)]
        self.form, self.offset, self.first, self.count, is_run, self.dtype, self.address, self.row_bytes = (
            fields
        )
        self.is_run = is_run.differs(0)
        self.first_place = self._places.load(self.first).to(I64)

    def each_case(
        self, emit: Callable[[np.dtype[Any], np.dtype[Any]], None], cases: Iterable[tuple[Any, Any]]
    ) -> None:
        """Emit code for each pair of a form and a dtype, of which only the group's own will run."""
        ir = self._builder.ir
        end = ir.append_basic_block()
        switch = ir.switch((self.form * len(DTYPES) + self.dtype).value, end)
        for form, dtype in cases:
            case = ir.append_basic_block()
            switch.add_case(FORMS.index(form) * len(DTYPES) + DTYPES.index(dtype), case)
            ir.position_at_end(case)
            emit(form, dtype)
            ir.branch(end)
        ir.position_at_end(end)

    def each_value(self, emit: Callable[[Vec, Sequence[Vec], int], None]) -> None:
        """`emit(at, places, lanes)` for each vector, of which the last overlaps; or else for each value.

        A vector of a run has only the first of its places.
        """
        builder, zero = self._builder, self.count.like(0)

        def place(at: Vec) -> Vec:
            found: Vec = self._places.load(self.first + at).to(I64)
            return found

        @contextmanager
        def vectors() -> Iterator[Vec]:
            with _loop(builder, zero, self.count, VECTOR_WIDTH) as step:
                yield step.call("umin", self.count - VECTOR_WIDTH)

        with builder.ir.if_else((self.count < VECTOR_WIDTH).value) as (few, many):
            with few, _loop(builder, zero, self.count) as at:
                emit(at, [place(at)], 0)
            with many, builder.ir.if_else(self.is_run.value) as (run, scattered):
                with run, vectors() as at:
                    emit(at, [self.first_place + at], VECTOR_WIDTH)
                with scattered, vectors() as at:
                    emit(at, [place(at + lane) for lane in range(VECTOR_WIDTH)], VECTOR_WIDTH)


def _load(array: Memory, places: Sequence[Vec], lanes: int) -> Vec:
    if len(places) == 1:
        return array.load(places[0], lanes)
    (vector,) = transposed([array.load(place, 1) for place in places])
    return vector


def _store(array: Memory, places: Sequence[Vec], values: Vec) -> None:
    if len(places) == 1:
        array.store(places[0], values)
        return
    for lane, place in enumerate(places):
        array.store(place, values.lane(lane))


def _converted(value: Vec, form: np.dtype[Any], dtype: np.dtype[Any]) -> Vec:
    """As if through the float64 that the parser has, which only 64-bit integers do not fit."""
    if form.itemsize < WORD:
        value = value.to(I32, signed=form.kind == "i")
    elif form == np.int64 and dtype == np.float32:
        value = value.to(F64)
    return value if value.element == _ELEMENTS[dtype] else value.to(_ELEMENTS[dtype], signed=True)


@instructions("none")
def _unpack_group(
    builder: Builder, moves: Fields, number: Vec, addresses: Memory, rows: Memory, count: Vec
) -> None:
    """For `count` packed rows, to those `rows` of the group's array. Each fetches the next ahead."""
    group = _Group(builder, moves, number)

    def emit(form: np.dtype[Any], dtype: np.dtype[Any]) -> None:
        with _loop(builder, count.like(0), count) as row:
            packed = builder.at_address(addresses.load(row) + group.offset, _ELEMENTS[form])
            following = builder.at_address(addresses.load(row + 1) + group.offset, _ELEMENTS[form])
            out = builder.at_address(group.address + rows.load(row) * group.row_bytes, _ELEMENTS[dtype])

            def move(at: Vec, places: Sequence[Vec], lanes: int) -> None:
                if lanes:
                    following.prefetch(at)
                _store(out, places, _converted(packed.load(at, lanes), form, dtype))

            group.each_value(move)

    group.each_case(emit, product(FORMS, DTYPES))


@instructions("int")
def _pack_group(builder: Builder, moves: Fields, number: Vec, row: Vec, address: Vec) -> Vec:
    """Not 0 if an integer form does not give a value back bit for bit, as happens to -0.0."""
    group = _Group(builder, moves, number)
    lost = cgutils.alloca_once_value(builder.ir, I64(0))

    def emit(form: np.dtype[Any], dtype: np.dtype[Any]) -> None:
        packed = builder.at_address(address + group.offset, _ELEMENTS[form])
        parsed = builder.at_address(group.address + row * group.row_bytes, _ELEMENTS[dtype])

        def move(at: Vec, places: Sequence[Vec], lanes: int) -> None:
            narrow = value = _load(parsed, places, lanes)
            if form.itemsize < WORD:
                narrow = narrow.to(I32)
            if narrow.element != packed.element:
                narrow = narrow.to(packed.element)
            packed.store(at, narrow)
            if form.kind != "f" and dtype.kind == "f":
                is_changed = _converted(narrow, form, dtype).view(I64).differs(value.view(I64))
                changed = is_changed.mask() if lanes else is_changed.to(I64)
                builder.ir.store(builder.ir.or_(builder.ir.load(lost), changed.value), lost)

        group.each_value(move)

    group.each_case(emit, [(form, form if form == np.int64 else np.dtype(np.float64)) for form in FORMS])
    return Vec(builder.ir, builder.ir.load(lost))


@instructions("int")
def _sum_of_words(builder: Builder, rows: Memory, start: Vec, size: Vec) -> Vec:
    """The values are mixed with their places first, or two changes could cancel. Zeros add nothing."""
    step, check = VECTOR_WIDTH * WORD, start + size - WORD
    tail = (size - WORD) & (step - 1)
    stop, lane_bytes = check - tail, builder.lane_numbers().to(I32) * WORD
    factors = cgutils.alloca_once_value(builder.ir, ((lane_bytes + 1) * _GOLDEN).value)

    def mixed(words: Vec) -> Vec:
        own = Vec(builder.ir, builder.ir.load(factors))
        builder.ir.store((own + (step * _GOLDEN & _WORD_MASK)).value, factors)
        products: Vec = (words ^ words >> _MIXING_SHIFT) * own
        return products ^ products >> _MIXING_SHIFT

    last = (lane_bytes < tail).choose(rows.load(stop, step).view(I32), 0)
    total = cgutils.alloca_once_value(builder.ir, mixed(last).value)
    with _loop(builder, start, stop, step) as at:
        so_far = Vec(builder.ir, builder.ir.load(total))
        builder.ir.store((so_far + mixed(rows.load(at, step).view(I32))).value, total)
    lanes = Vec(builder.ir, builder.ir.load(total))
    for half in (4, 2, 1):
        lanes = lanes.shuffled(range(half)) + lanes.shuffled(range(half, 2 * half))
    check_word = builder.at_address(rows.address(check), I32).load(check.like(0))
    return (lanes.lane(0) + check_word).to(I64)


@instructions("int")
def _address(_: Builder, rows: Memory, at: Vec) -> Vec:
    return rows.address(at)


@instructions("none")
def _set_word(builder: Builder, rows: Memory, at: Vec, word: Vec) -> None:
    builder.at_address(rows.address(at), I32).store(at.like(0), word.to(I32))


@inner
def _mark(row: int) -> int:
    return (2 * row + 1) * _GOLDEN & _WORD_MASK


@entry
def pack(moves: Moves, first_row: int, count: int, size: int, out: Array) -> int:
    """Pack `count` rows of `size` bytes, and count those that cannot be. They get the opposite mark."""
    left_out = 0
    for row in range(count):
        start, check = row * size, (row + 1) * size - WORD
        _set_word(out, check, 0)
        _set_word(out, check - WORD, 0)  # the values may not fill it
        lost = 0
        for group in range(len(moves.groups)):
            lost |= _pack_group(moves, group, row, _address(out, start))
        mark = _mark(first_row + row)
        if lost:
            mark ^= _WORD_MASK
            left_out += 1
        _set_word(out, check, mark - _sum_of_words(out, start, size))
    return left_out


@inner
def _read_neighbours(stored: Stored, rows: Array, number: int) -> int:
    """Read from `rows[number]` on, as far as the next rows lie close. Gives the count of rows read."""
    size = stored.row_bytes
    first = last = rows[number]
    room = (len(stored.room) - PADDING) // size
    for row in rows[number + 1 :]:
        if row < last or (row - last - 1) * size > _WIDEST_GAP or row - first >= room:
            break
        last = row
    wanted = (last + 1 - first) * size
    got: int = read_at(stored.pread, stored.descriptor, stored.room, 0, wanted, stored.start + first * size)
    return max(got, 0) // size


@entry
def unpack(
    stored: Stored, moves: Moves, direct: int, slab: Slab, request: Request, rows: Array, outcomes: Array
) -> int:
    """Unpack `rows`, and count those that could not be.

    The first `direct` groups go straight to their arrays. The others go to the slab, and on by the request.
    """
    size = stored.row_bytes
    rows_ahead, bytes_ahead = 1 + _BYTES_AHEAD // size, min(size, _BYTES_AHEAD)
    first_held = held = 0  # of the rows that are in `stored.room`
    number = failed = 0
    while number < len(rows):
        count = 0
        while number < len(rows) and count < len(slab.numbers):
            ahead = rows[min(number + rows_ahead, len(rows) - 1)]
            for at in range(0, bytes_ahead if ahead < stored.mapped_rows else 0, _LINE):
                prefetch(stored.mapped, ahead * size + at)
            row = rows[number]
            is_there = stored.is_written[row >> stored.piece_shift] != 0
            place, start, outcome = stored.mapped, row * size, ABSENT
            if is_there and row >= stored.mapped_rows:
                if not first_held <= row < first_held + held:
                    if count:  # the slab's rows might be overwritten
                        break
                    first_held, held = row, _read_neighbours(stored, rows, number)
                place, start, is_there = stored.room, (row - first_held) * size, held > 0
            if is_there:
                difference = _sum_of_words(place, start, size) ^ _mark(row)
                if difference == 0:
                    outcome = UNPACKED
                elif difference != _WORD_MASK:
                    outcome = DAMAGED
            outcomes[number] = outcome
            if outcome == UNPACKED:
                slab.addresses[count], slab.numbers[count] = _address(place, start), number
                count += 1
            else:
                failed += 1
            number += 1
        following = rows[min(number, len(rows) - 1)]
        slab.addresses[count] = _address(stored.room, 0)
        if following < stored.mapped_rows:
            slab.addresses[count] = _address(stored.mapped, following * size)
        for group in range(len(moves.groups)):
            targets = request.targets if group < direct else request.rows
            _unpack_group(moves, group, slab.addresses, targets, count)
        # What is scaled never needs exact integers, so any int64 array stands in for them.
        write(slab.values, slab.numbers, slab.firsts, 0, request, 0, count)
    return failed
