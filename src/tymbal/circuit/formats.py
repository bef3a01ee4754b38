"""Fixed-point number formats, written as hls4ml writes them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.errors import InputError, require

_TYPE_PATTERN = re.compile(
    r"(?:ap_)?(u?)(?:int<(\d{1,3})>|fixed<(\d{1,3}),(-?\d{1,3})(?:,(?:AP_)?TRN(?:,(?:AP_)?SAT)?)?>)"
)


@dataclass(frozen=True)
class FixedPointFormat:
    """A fixed-point format: the value is `code / 2**fraction_bits`, with the code in two's complement if signed."""

    bits: int
    signed: bool = False
    fraction_bits: int = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse the type `text`, such as `ap_fixed<12,4>` or `ap_uint<10>`. Its codes must fit an int32."""
        match = _TYPE_PATTERN.fullmatch("".join(text.split()))
        if not match:
            raise InputError(
                f"{text!r} is not a number type. Write ap_fixed<W,I>, ap_ufixed<W,I>, ap_int<W> or ap_uint<W>, with no "
                "rounding or overflow mode."
            )
        bits, signed = int(match[2] or match[3]), not match[1]
        require(1 <= bits <= 31 + signed, f"{text} has {bits} bits. Use a width of 1 to {31 + signed} bits.")
        return cls(bits, signed, bits - int(match[4] or bits))

    @classmethod
    def fit(cls, min_code: int, max_code: int, fraction_bits: int) -> Self:
        """Return the narrowest format with `fraction_bits` that holds `min_code` and `max_code`."""
        bits = max(max(max_code, 0).bit_length(), max(~min_code, 0).bit_length()) + (min_code < 0)
        return cls(max(bits, 1), min_code < 0, fraction_bits)

    @property
    def min_code(self) -> int:
        """The lowest code."""
        return -(1 << self.bits - 1) if self.signed else 0

    @property
    def max_code(self) -> int:
        """The highest code."""
        return self.min_code + (1 << self.bits) - 1

    def __str__(self) -> str:
        prefix = "ap_" if self.signed else "ap_u"
        if self.fraction_bits:
            return f"{prefix}fixed<{self.bits},{self.bits - self.fraction_bits}>"
        return f"{prefix}int<{self.bits}>"


def fit_common_format(formats: Sequence[FixedPointFormat]) -> FixedPointFormat:
    """Return the narrowest integer format that holds the codes of all `formats`."""
    distinct_formats = set(formats)
    return FixedPointFormat.fit(
        min(entry.min_code for entry in distinct_formats), max(entry.max_code for entry in distinct_formats), 0
    )


def compute_resolutions(formats: Sequence[FixedPointFormat]) -> Array:
    """Compute the value of the lowest bit of each of `formats`."""
    return np.exp2([-float(number_format.fraction_bits) for number_format in formats])


def saturate_codes(codes: Array, formats: Sequence[FixedPointFormat]) -> Array:
    """Saturate each column of `codes` to the range of its entry of `formats`."""
    return np.clip(codes, [entry.min_code for entry in formats], [entry.max_code for entry in formats])


def convert_to_codes(rows: Array, formats: Sequence[FixedPointFormat]) -> Array:
    """Floor and saturate column i of `rows` to codes of `formats[i]`. Non-finite values are returned unchanged."""
    with np.errstate(over="ignore"):
        codes = saturate_codes(np.floor(rows / compute_resolutions(formats)), formats)
    return np.where(np.isfinite(rows), codes, rows)
