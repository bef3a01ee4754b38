import pytest

from tymbal.hardware.synthesis.timing import compute_stage_timing
from tymbal.hardware.yosys import parse_cell


def test_stage_timing_counts_carry_chain_as_one_level():
    lines = ["LUT2 I0=x I1=x O=p", "CARRY4 S[0]=p CI=$false CO[3]=c", "CARRY4 CI=c O[1]=s", "FDRE C=clk D=s Q=r"]
    lines += ["INV I=r O=t", "FDRE C=clk D=t Q=y"]
    levels, delays = compute_stage_timing([parse_cell(f".subckt {line}") for line in lines], ["x"], ["y"])
    assert levels == [2, 1]
    assert delays == pytest.approx([0.303 + 0.238 + 0.508 + 0.334, 0.303 + 0.127])
