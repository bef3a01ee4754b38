"""Training of a Keras 2 model, with each epoch as one compiled loop."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras

from tymbal.core.arrays import Array
from tymbal.qnn.network import Predictor, apply_in_blocks
from tymbal.qnn.schedule import BestEpochTracker, compute_learning_rates, draw_batches
from tymbal.qnn.settings import ScheduleSettings


def create_predictor(model: Any, input_scale: float = 1.0) -> Predictor:
    """Create a compiled predictor of `model`, which multiplies each input count by `input_scale`."""

    @tf.function(autograph=False)
    def run_forward(rows: Any) -> Any:
        """Evaluate `model` on the flat `rows`, and return outputs of shape (N, output_count)."""
        outputs = model(tf.reshape(rows * input_scale, (-1, *model.input_shape[1:])), training=False)
        return tf.reshape(outputs, (rows.shape[0], -1))

    return lambda rows: apply_in_blocks(run_forward, rows)


def fit_model(
    model: Any,
    compute_loss: Callable[..., Any],
    train_arrays: Sequence[Array],
    compute_validation_loss: Callable[[], float],
    settings: ScheduleSettings,
    rng: np.random.Generator,
    prepare_epoch: Callable[[int], bool] = lambda epoch: True,
) -> None:
    """Minimise `compute_loss` of a batch of each of `train_arrays` by Adam, and restore the best epoch of `model`.

    `prepare_epoch` may change the model, and returns whether the next epoch is eligible as the best.
    """
    learning_rate = tf.Variable(0.0)
    optimiser = tf_keras.optimizers.legacy.Adam(lambda: learning_rate)
    variables = model.trainable_variables

    @tf.function(jit_compile=True, autograph=False)
    def run_epoch(tensors: Any, batches: Any, learning_rates: Any) -> None:
        """Run one optimiser step on `tensors` for each row of indices in `batches`, at `learning_rates`."""

        def run_step(step: Any) -> Any:
            """Update the weights on batch `step`, and return the next step index."""
            learning_rate.assign(learning_rates[step])
            with tf.GradientTape() as tape:
                loss = compute_loss(*(tf.cast(tf.gather(tensor, batches[step]), tf.float32) for tensor in tensors))
            optimiser.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
            return [step + 1]

        tf.while_loop(lambda step: step < batches.shape[0], run_step, [0])

    tensors = [tf.constant(array) for array in train_arrays]
    best_epoch: BestEpochTracker[list[Array]] = BestEpochTracker()
    for epoch in range(settings.epochs):
        is_eligible = prepare_epoch(epoch)
        batches = draw_batches(rng, len(train_arrays[0]), settings)
        run_epoch(tensors, tf.constant(batches), tf.constant(compute_learning_rates(settings, epoch, len(batches))))
        if is_eligible:
            best_epoch.record_epoch(epoch, compute_validation_loss(), model.get_weights)
    model.set_weights(best_epoch.state)
