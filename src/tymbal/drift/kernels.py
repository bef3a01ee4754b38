"""The Numba decorators and the intrinsic that the drift-tube kernels share."""

from typing import Any

from numba import boolean, njit
from numba.extending import intrinsic

# Reference counts of array arguments are atomic, and slow in a function that is called for each word or hit. A kernel
# that allocates nothing does without them. Numba has no public option for that.
NO_REFERENCE_COUNTS: dict[str, Any] = {"_nrt": False}

compile_kernel = njit(cache=True, nogil=True)
compile_unchecked_division_kernel = njit(cache=True, nogil=True, error_model="numpy")
compile_inline_kernel = njit(cache=True, nogil=True, inline="always")
compile_allocation_free_kernel = njit(cache=True, nogil=True, **NO_REFERENCE_COUNTS)


@intrinsic
def count_trailing_zeros(typing_context: Any, integer_type: Any) -> Any:
    """Count the zero bits below the lowest set bit of an integer, with LLVM's `cttz`. Callable only in a kernel."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        is_zero_undefined = context.get_constant(boolean, False)
        return builder.cttz(arguments[0], is_zero_undefined)

    return integer_type(integer_type), generate_code
