"""A cocotb test of an AXI4-Stream design. The file that `STREAM_CASE` names has the input and expected words."""

import json
import os
import random
from pathlib import Path

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import FallingEdge, Timer


async def transfer_words(dut, words, valid_probability, ready_probability, rng):
    """Send `words` and check the handshake. Return the received words and the number of cycles."""
    pending_words, received_words = list(words), []
    is_input_valid, stalled_word = False, None
    for cycle in range(1, 50 * len(words)):
        await FallingEdge(dut.clk)
        outputs_before = (dut.s_axis_tready.value, dut.m_axis_tvalid.value)
        is_input_valid = is_input_valid or (bool(pending_words) and rng.random() < valid_probability)
        is_ready = rng.random() < ready_probability
        dut.s_axis_tvalid.value = is_input_valid
        dut.s_axis_tdata.value = pending_words[0] if is_input_valid else rng.choice(words)
        dut.m_axis_tready.value = is_ready
        await Timer(1, "ns")
        assert (dut.s_axis_tready.value, dut.m_axis_tvalid.value) == outputs_before, (
            "an output depends combinationally on an input"
        )
        word = int(dut.m_axis_tdata.value) if dut.m_axis_tvalid.value else None
        assert stalled_word in (None, word), "m_axis_tdata changed during a stall"
        stalled_word = None if is_ready else word
        if is_input_valid and dut.s_axis_tready.value:
            pending_words.pop(0)
            is_input_valid = False
        if is_ready and word is not None:
            received_words.append(word)
        if len(received_words) == len(words):
            return received_words, cycle
    raise AssertionError(f"only {len(received_words)} of {len(words)} words were received")


async def reset_design(dut):
    dut.s_axis_tvalid.value = 0
    dut.rst.value = 1
    for _ in range(2):
        await FallingEdge(dut.clk)
    dut.rst.value = 0


@cocotb.test()
async def check_stream_under_back_pressure(dut):
    case = json.loads(Path(os.environ["STREAM_CASE"]).read_text())
    rng = random.Random(0)
    dut.input_mask.value = case["mask"]
    dut.m_axis_tready.value = 0
    Clock(dut.clk, 10, "ns").start()
    await reset_design(dut)
    assert await transfer_words(dut, case["inputs"], 1, 1, rng) == (
        case["expected"],
        len(case["inputs"]) + case["latency"],
    )
    for probabilities in ((1, 0.5), (0.5, 0.5), (0.9, 0.1), (0.2, 0.9)):
        assert (await transfer_words(dut, case["inputs"], *probabilities, rng))[0] == case["expected"]

    # A reset empties the stalled pipeline and the skid buffer.
    dut.s_axis_tvalid.value = 1
    dut.m_axis_tready.value = 0
    for _ in range(case["latency"] + 3):
        await FallingEdge(dut.clk)
    assert (dut.s_axis_tready.value, dut.m_axis_tvalid.value) == (0, 1)
    await reset_design(dut)
    assert (await transfer_words(dut, case["inputs"], 1, 1, rng))[0] == case["expected"]
