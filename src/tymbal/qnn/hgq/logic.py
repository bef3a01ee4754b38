"""Conversion of an HGQ model to alkaid logic."""

from typing import Any

import keras
from alkaid.converter import trace_model
from alkaid.converter.builtin.keras.layers import ReplayOperationBase
from alkaid.trace import trace

from tymbal.qnn.logic import create_integer_inputs


class _ReshapeHandler(ReplayOperationBase):  # type: ignore[misc]
    """A replacement for alkaid's handler, which drops the batch axis that its convolution needs."""

    handles = (keras.layers.Reshape,)

    def call(self, inputs: Any) -> Any:
        """Reshape the symbolic `inputs` to the layer's target shape, with a batch axis of length 1."""
        return inputs.reshape(1, *self.op.target_shape)


def trace_logic(model: Any, input_bits: int) -> Any:
    """Trace `model` on unsigned integers of `input_bits` bits, and return its combinational logic."""
    inputs = create_integer_inputs((1, *model.input_shape[1:]), input_bits)
    return trace(*trace_model(model, inputs=inputs), keep_dead_inputs=True)
