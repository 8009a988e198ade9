"""Python operators over LLVM vectors. The instructions are generic, so LLVM fits them to any CPU."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from nextbatch.core.trees import Array

BIT, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()
VECTOR_WIDTH = 8  # the values that one step takes; 8 float64 fill the widest registers


def _is_float(element: Any) -> bool:
    return not isinstance(element, ir.IntType)


def _bits(element: Any) -> int:
    if _is_float(element):
        return 32 if element == F32 else 64
    return int(element.width)


def _operator(whole: str, real: str | None = None) -> Callable[["Vec", Any], "Vec"]:
    def apply(self: "Vec", other: Any) -> "Vec":
        instruction = getattr(self.ir, real if real and _is_float(self.element) else whole)
        return self._made(instruction(self.value, self.like(other).value))

    return apply


def _comparison(symbol: str) -> Callable[["Vec", Any], "Vec"]:
    def compare(self: "Vec", other: Any) -> "Vec":
        instruction = self.ir.fcmp_ordered if _is_float(self.element) else self.ir.icmp_unsigned
        return self._made(instruction(symbol, self.value, self.like(other).value))

    return compare


@dataclass(frozen=True, eq=False)
class Vec:
    """A vector or a scalar. Integers compare and shift as unsigned; comparisons with NaN are false."""

    ir: Any
    value: Any

    __add__, __sub__, __mul__ = _operator("add", "fadd"), _operator("sub", "fsub"), _operator("mul", "fmul")
    __and__, __or__, __xor__ = _operator("and_"), _operator("or_"), _operator("xor")
    __lshift__, __rshift__, __truediv__ = _operator("shl"), _operator("lshr"), _operator("fdiv")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    equals, differs = _comparison("=="), _comparison("!=")

    @property
    def lanes(self) -> int:
        """0 for a scalar."""
        return int(getattr(self.value.type, "count", 0))

    @property
    def element(self) -> Any:
        return self.value.type.element if self.lanes else self.value.type

    def __invert__(self) -> "Vec":
        return self ^ -1

    def __neg__(self) -> "Vec":
        return self._made(self.ir.fneg(self.value) if _is_float(self.element) else self.ir.neg(self.value))

    def like(self, other: Any) -> "Vec":
        """A number or a scalar, in every lane of this type."""
        if not isinstance(other, Vec):
            constant = ir.Constant(self.element, other)
            return self._made(
                ir.Constant(self.value.type, [constant] * self.lanes) if self.lanes else constant
            )
        if other.lanes or not self.lanes:
            return other
        first = self.ir.insert_element(
            ir.Constant(self.value.type, None), other.to(self.element).value, I32(0)
        )
        return self._made(first).shuffled([0] * self.lanes)

    def choose(self, yes: Any, no: Any) -> "Vec":
        model = yes if isinstance(yes, Vec) else no
        return self._made(self.ir.select(self.value, model.like(yes).value, model.like(no).value))

    def to(self, element: Any, signed: bool = False) -> "Vec":
        """The same numbers in another type."""
        wider = _bits(element) > _bits(self.element)
        if _is_float(self.element) and _is_float(element):
            name = "fpext" if wider else "fptrunc"
        elif _is_float(self.element):
            name = "fptosi"
        elif _is_float(element):
            name = "sitofp"
        elif wider:
            name = "sext" if signed else "zext"
        else:
            name = "trunc"
        target = ir.VectorType(element, self.lanes) if self.lanes else element
        return self._made(getattr(self.ir, name)(self.value, target))

    def view(self, element: Any) -> "Vec":
        """The same bits, cut into other lanes."""
        lanes = max(self.lanes, 1) * _bits(self.element) // _bits(element)
        target = ir.VectorType(element, lanes) if self.lanes or lanes > 1 else element
        return self._made(self.ir.bitcast(self.value, target))

    def mask(self) -> "Vec":
        """A comparison's lanes as the low bits of a 64-bit integer."""
        return self._made(self.ir.bitcast(self.value, ir.IntType(self.lanes))).to(I64)

    def shuffled(self, order: Sequence[int], other: "Vec | None" = None) -> "Vec":
        indices = ir.Constant(ir.VectorType(I32, len(order)), list(order))
        return self._made(self.ir.shuffle_vector(self.value, (other or self).value, indices))

    def lane(self, number: int) -> "Vec":
        return self._made(self.ir.extract_element(self.value, I32(number)))

    def call(self, name: str, *others: Any) -> "Vec":
        """An LLVM intrinsic whose result has this type, such as `fma`."""
        values = [
            self.value,
            *(other if isinstance(other, ir.Value) else self.like(other).value for other in others),
        ]
        return self._made(_call(self.ir, f"llvm.{name}.{self.suffix}", self.value.type, values))

    @property
    def suffix(self) -> str:
        scalar = f"{'f' if _is_float(self.element) else 'i'}{_bits(self.element)}"
        return f"v{self.lanes}{scalar}" if self.lanes else scalar

    def _made(self, value: Any) -> "Vec":
        return Vec(self.ir, value)


@dataclass(frozen=True)
class Memory:
    """An array's elements. With Numba's bounds checks on, every lane of every access is checked."""

    builder: "Builder"
    start: Any
    element: Any
    length: Any = None

    def load(self, at: Vec, lanes: int = 0) -> Vec:
        pointer = self._pointer(at, lanes)
        return Vec(self.builder.ir, self.builder.ir.load(pointer, align=1))

    def load_alone(self, at: Vec) -> Vec:
        """A load that LLVM does not replace by picking a lane out of a vector, which is slower."""
        return Vec(
            self.builder.ir,
            self.builder.ir.load_atomic(self._pointer(at, 0), "monotonic", _bits(self.element) // 8),
        )

    def store(self, at: Vec, values: Vec, only: Vec | None = None) -> None:
        pointer = self._pointer(at, values.lanes)
        if only is None:
            self.builder.ir.store(values.value, pointer, align=1)
        else:
            name = f"llvm.masked.store.{values.suffix}.p0"
            _call(self.builder.ir, name, ir.VoidType(), [values.value, pointer, I32(1), only.value])

    def prefetch(self, at: Vec) -> None:
        pointer = self.builder.ir.bitcast(self._pointer(at, 0), I8.as_pointer())
        _call(self.builder.ir, "llvm.prefetch.p0", ir.VoidType(), [pointer, I32(0), I32(3), I32(1)])

    def address(self, at: Vec) -> Vec:
        return Vec(self.builder.ir, self.builder.ir.ptrtoint(self._pointer(at, 0), I64))

    def _pointer(self, at: Vec, lanes: int) -> Any:
        context, builder = self.builder.context, self.builder.ir
        if self.length is not None and context.enable_boundscheck:
            for edge in (at, at + max(lanes - 1, 0)):
                cgutils.do_boundscheck(context, builder, edge.value, self.length)
        pointer = builder.gep(self.start, [at.value])
        return builder.bitcast(pointer, ir.VectorType(self.element, lanes).as_pointer()) if lanes else pointer


class Fields:
    """A named tuple that a kernel passed. It costs nothing: only the fields that are used get unpacked."""

    def __init__(self, builder: "Builder", kind: Any, value: Any) -> None:
        self._builder, self._kind, self._value = builder, kind, value

    def __getattr__(self, name: str) -> Any:
        position = self._kind.fields.index(name)
        field = self._builder.ir.extract_value(self._value, position)
        return self._builder.argument(self._kind[position], field)


@dataclass(frozen=True)
class Builder:
    context: Any
    ir: Any

    def argument(self, kind: Any, value: Any) -> Vec | Memory | Fields:
        """What a kernel passed: a named tuple as Fields, an array as Memory, any integer as 64 bits."""
        if isinstance(kind, types.BaseNamedTuple):
            return Fields(self, kind, value)
        if isinstance(kind, types.Array):
            array = self.context.make_array(kind)(self.context, self.ir, value)
            return Memory(self, array.data, self.context.get_data_type(kind.dtype), array.nitems)
        if isinstance(kind, types.Float):
            return Vec(self.ir, value)
        return Vec(self.ir, value).to(I64, getattr(kind, "signed", False))

    def table(self, name: str, values: Array, element: Any) -> Memory:
        module = self.ir.module
        data = cgutils.make_bytearray(np.ascontiguousarray(values).tobytes())
        constant = module.globals.get(name) or cgutils.global_constant(module, name, data)
        return Memory(self, self.ir.bitcast(constant, element.as_pointer()), element)

    def has_feature(self, name: str) -> bool:
        return f"+{name}" in self.context.codegen().magic_tuple()[2].split(",")

    def at_address(self, address: Vec, element: Any) -> Memory:
        return Memory(self, self.ir.inttoptr(address.value, element.as_pointer()), element)

    def lane_numbers(self, lanes: int = VECTOR_WIDTH) -> Vec:
        return Vec(self.ir, ir.Constant(ir.VectorType(I64, lanes), list(range(lanes))))

    def call_c(self, function: str | Vec, result: Any, arguments: Sequence[Vec]) -> Vec:
        """A C function, by name or by address."""
        values = [argument.value for argument in arguments]
        if isinstance(function, str):
            return Vec(self.ir, _call(self.ir, function, result, values))
        kind = ir.FunctionType(result, [value.type for value in values])
        return Vec(self.ir, self.ir.call(self.ir.inttoptr(function.value, kind.as_pointer()), values))


def transposed(rows: Sequence[Vec]) -> list[Vec]:
    """From a short vector for each lane to a full vector for each of its elements."""
    width = rows[0].lanes
    while len(rows) > 1:
        rows = [
            one.shuffled(range(2 * one.lanes), other)
            for one, other in zip(rows[::2], rows[1::2], strict=True)
        ]
    return [rows[0].shuffled(range(element, rows[0].lanes, width)) for element in range(width)]


def _call(builder: Any, name: str, result: Any, values: Sequence[Any]) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)
