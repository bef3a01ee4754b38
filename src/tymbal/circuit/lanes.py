"""Explicit SIMD vectors for Numba kernels: 32 consecutive array elements, held and combined as one value.

These are LLVM's generic vectors, which it lowers to the processor's instruction set (AVX-512, AVX2, SSE, NEON) with
identical results. Unlike an auto-vectorised loop they need no alias checks and no remainder loop, which cost more than
the computation when a gate is three instructions. Arrays are C-contiguous, and indices are flat and unchecked.

Each intrinsic receives Numba's typing context and the types of its arguments, and returns a signature and a function
that generates the LLVM code.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import DTypeLike

from tymbal.core.arrays import Array

LANE_COUNT = 32
_CACHE_LINE_BYTES = 64
_INT32 = ir.IntType(32)


def allocate_aligned(size: int, dtype: DTypeLike) -> Array:
    """Allocate `size` uninitialised elements of `dtype`, aligned to a cache line so that no vector spans two lines."""
    byte_count = size * np.dtype(dtype).itemsize
    memory = np.empty(byte_count + _CACHE_LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE_BYTES
    return memory[start : start + byte_count].view(dtype)


class VectorType(types.Type):  # type: ignore[misc]
    """The Numba type of a vector of `LANE_COUNT` elements of `dtype`."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(VectorType)
class _VectorDataModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, LANE_COUNT))


def _emit_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit a vector pointer to the element of array `arguments[0]` at flat index `arguments[1]`."""
    array_type = signature.args[0]
    assert array_type.layout == "C"
    data = context.make_array(array_type)(context, builder, arguments[0]).data
    pointer_type = context.get_value_type(VectorType(array_type.dtype)).as_pointer()
    return builder.bitcast(builder.gep(data, [arguments[1]]), pointer_type)


def _emit_shuffle(builder: Any, left: Any, right: Any, indices: list[int]) -> Any:
    """Emit the vector of the lanes at `indices` in the concatenation of `left` and `right`."""
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(_INT32, len(indices)), indices))


def _emit_intrinsic_call(builder: Any, name: str, return_type: Any, arguments: Any) -> Any:
    """Emit a call of the LLVM intrinsic `name` with `arguments`."""
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return builder.call(builder.module.declare_intrinsic(name, fnty=function_type), arguments)


def _list_interleaved_lanes(lane_count: int) -> list[int]:
    """List the shuffle indices that interleave the first `lane_count` lanes of two vectors."""
    return [lane + side * LANE_COUNT for lane in range(lane_count) for side in (0, 1)]


@intrinsic
def load_vector(_: Any, array: Any, index: Any) -> Any:
    """Load the vector that starts at `array.flat[index]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_address(context, builder, signature, arguments), align=1)

    return VectorType(array.dtype)(array, types.intp), generate_code


@intrinsic
def store_vector(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store `vector` in the elements that start at `array.flat[index]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _emit_address(context, builder, signature, arguments), align=1)

    return types.void(array, types.intp, VectorType(array.dtype)), generate_code


@intrinsic
def prefetch_element(_: Any, array: Any, index: Any) -> Any:
    """Prefetch `array.flat[index]` from memory into the L2 cache."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_emit_address(context, builder, signature, arguments), ir.IntType(8).as_pointer())
        # The flags mean: a read, with locality 2, into the data cache.
        _emit_intrinsic_call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, *map(_INT32, (0, 2, 1))])

    return types.void(array, types.intp), generate_code


@intrinsic
def broadcast_scalar(_: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zeros = ir.Constant(context.get_value_type(signature.return_type), None)
        return _emit_shuffle(builder, builder.insert_element(zeros, arguments[0], _INT32(0)), zeros, [0] * LANE_COUNT)

    return VectorType(value)(value), generate_code


@intrinsic
def select_greater_equal(_: Any, values: Any, thresholds: Any, if_true: Any, if_false: Any) -> Any:
    """Select `if_true` in the lanes where the unsigned `values >= thresholds`, and `if_false` in the others."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.icmp_unsigned(">=", arguments[0], arguments[1]), arguments[2], arguments[3])

    return if_true(values, values, if_true, if_true), generate_code


@intrinsic
def interleave_vectors(_: Any, left: Any, right: Any) -> Any:
    """Return the two vectors that hold left[0], right[0], left[1], right[1] and so on."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        indices = _list_interleaved_lanes(LANE_COUNT)
        halves = [
            _emit_shuffle(builder, arguments[0], arguments[1], half)
            for half in (indices[:LANE_COUNT], indices[LANE_COUNT:])
        ]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(left, 2)(left, left), generate_code


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """Compute `left * right + addend` on float vectors, as a fused instruction if the processor has one."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"llvm.fmuladd.v{LANE_COUNT}f{left.dtype.bitwidth}"
        return _emit_intrinsic_call(builder, name, arguments[0].type, arguments)

    return left(left, left, left), generate_code


@intrinsic
def accumulate_lane_sums(_: Any, array: Any, index: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """Add the lane sums of the float vectors `first` to `fourth` to the four elements from `array.flat[index]`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def add_halves(left: Any, right: Any, lower_lanes: list[int]) -> Any:
            upper_lanes = [lane + left.type.count // 2 for lane in lower_lanes]
            return builder.fadd(
                _emit_shuffle(builder, left, right, lower_lanes), _emit_shuffle(builder, left, right, upper_lanes)
            )

        # Each step halves the lanes of every vector, and packs the partial sums of two vectors into one.
        lanes = _list_interleaved_lanes(LANE_COUNT // 2)
        sums = add_halves(
            add_halves(arguments[2], arguments[4], lanes), add_halves(arguments[3], arguments[5], lanes), lanes
        )
        while sums.type.count > 4:
            sums = add_halves(sums, sums, list(range(sums.type.count // 2)))
        address = builder.bitcast(_emit_address(context, builder, signature, arguments), sums.type.as_pointer())
        builder.store(builder.fadd(builder.load(address, align=1), sums), address, align=1)

    return types.void(array, types.intp, first, first, first, first), generate_code


def _register_operator(binary_operator: Any, integer_instruction: str, float_instruction: str | None = None) -> None:
    """Overload `binary_operator` for two vectors of one type, with the named LLVM instructions."""

    @intrinsic
    def apply_operator(_: Any, left: Any, right: Any) -> Any:
        instruction = str(float_instruction if left.dtype in types.real_domain else integer_instruction)
        return left(left, left), lambda context, builder, signature, values: getattr(builder, instruction)(*values)

    @overload(binary_operator, strict=False)
    def select_implementation(left: Any, right: Any) -> Any:
        is_supported = isinstance(left, VectorType) and left == right
        return (lambda left, right: apply_operator(left, right)) if is_supported else None


_register_operator(operator.add, "add", "fadd")
_register_operator(operator.mul, "mul", "fmul")
_register_operator(operator.and_, "and_")
_register_operator(operator.or_, "or_")
_register_operator(operator.xor, "xor")
