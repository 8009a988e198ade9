"""Small operations that Numba has no word for."""

import ctypes
import sys
from collections.abc import Callable
from typing import Any, cast

import llvmlite.binding
import numpy as np

from nextbatch.sources.csv.kernels.compiling import instructions
from nextbatch.sources.csv.kernels.vectors import BIT, F64, I8, I32, I64, VECTOR_WIDTH, Builder, Memory, Vec

ZERO, ONE, ALL = np.uint64(0), np.uint64(1), np.uint64(2**64 - 1)

# Kernels widen what they pass on, or Numba would compile the callee once for each type of integer.
as_int = cast(Callable[[Any], int], np.int64)

_SET_BITS = np.array(
    [[*(bit for bit in range(8) if byte >> bit & 1), *[0] * 8][:8] for byte in range(256)], np.uint8
)

# Left to itself, LLVM takes the strtod of Windows's old msvcrt, which rounds ties wrongly.
_STRTOD = "nextbatch_strtod"
_C_LIBRARY = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
llvmlite.binding.add_symbol(_STRTOD, ctypes.cast(_C_LIBRARY.strtod, ctypes.c_void_p).value)


@instructions("bits")
def matches(_: Builder, text: Memory, at: Vec, byte: Vec) -> Vec:
    """A bit for each of the 64 bytes from `at` that equals `byte`."""
    return text.load(at, 64).equals(byte).mask()


@instructions("int")
def lowest_bit(_: Builder, bits: Vec) -> Vec:
    return bits.call("cttz", BIT(0))


@instructions("int")
def highest_bit(_: Builder, bits: Vec) -> Vec:
    return bits.call("ctlz", BIT(0)) ^ 63


@instructions("int")
def count_bits(_: Builder, bits: Vec) -> Vec:
    return bits.call("ctpop")


@instructions("bits")
def word_at(_: Builder, text: Memory, at: Vec) -> Vec:
    """Eight bytes, the first of them lowest."""
    return text.load(at, 8).view(I64).lane(0)


@instructions("none")
def prefetch(_: Builder, array: Memory, at: Vec) -> None:
    array.prefetch(at)


def append_set_bits(builder: Builder, out: Memory, count: Vec, bits: Vec, base: Vec, width: int = 64) -> Vec:
    """Append base + i for each set bit i, without a branch, and give the new count.

    Up to 32 entries past them are overwritten.
    """
    if width == 64 and builder.has_feature("avx512vbmi2"):  # elsewhere LLVM would compress lane by lane
        numbers = builder.lane_numbers(64).to(I8)
        packed = numbers.call("experimental.vector.compress", bits.view(BIT).value, numbers)
        out.store(count, packed.shuffled(range(32)).to(I32) + base)
        with builder.ir.if_then((bits.call("ctpop") > 32).value, likely=False):
            out.store(count + 32, packed.shuffled(range(32, 64)).to(I32) + base)
        return count + bits.call("ctpop")
    table = builder.table("nextbatch_set_bits", _SET_BITS, I8)
    bases = builder.lane_numbers().to(I32).like(base)
    for shift in range(0, width, 8):
        earlier = (bits & ((1 << shift) - 1)).call("ctpop")
        out.store(
            count + earlier, table.load(((bits >> shift) & 0xFF) << 3, VECTOR_WIDTH).to(I32) + (bases + shift)
        )
    return count + bits.call("ctpop")


append_bits = instructions("int")(append_set_bits)


@instructions("int")
def read_at(
    builder: Builder, pread: Vec, descriptor: Vec, text: Memory, at: Vec, size: Vec, offset: Vec
) -> Vec:
    return builder.call_c(pread, I64, [descriptor.to(I32), text.address(at), size, offset])


@instructions("float")
def strtod(builder: Builder, digits: Memory, at: Vec) -> Vec:
    return builder.call_c(_STRTOD, F64, [digits.address(at), at.like(0)])
