"""The quantiser configurations that the HGQ students share. Every width is an initial value, which training changes."""

from typing import Any

from hgq.config import QuantizerConfig
from hgq.constraints import MinMax

from tymbal.qnn.images import COUNT_BITS


def configure_activations(integer_bits: int, fraction_bits: int, max_fraction_bits: int, **overrides: Any) -> Any:
    """Configure unsigned values that saturate, since wrapping would give the most anomalous events an arbitrary score.

    `overrides` are further keywords of `QuantizerConfig`.
    """
    defaults = {
        "ic": MinMax(-COUNT_BITS, COUNT_BITS),
        "fc": MinMax(-COUNT_BITS, max_fraction_bits),
        "overflow_mode": "SAT_SYM",
        "round_mode": "TRN",
    }
    return QuantizerConfig("kif", "datalane", k0=0, i0=integer_bits, f0=fraction_bits, **(defaults | overrides))


def configure_parameters(role: str, fraction_bits: int) -> Any:
    """Configure the `role` "weight" or "bias". Integer bits follow the values, and one that rounds to 0 is pruned."""
    return QuantizerConfig(
        "kif", role, i0=2, f0=fraction_bits, overflow_mode="WRAP", round_mode="RND", fc=MinMax(-8, 8)
    )
