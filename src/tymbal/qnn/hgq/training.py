"""Training of an HGQ model's weights and bit widths, with each epoch as one compiled loop."""

from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np

from tymbal.core.arrays import Array
from tymbal.qnn.images import ScoredImages
from tymbal.qnn.network import Predictor, apply_in_blocks
from tymbal.qnn.schedule import BestEpochTracker, compute_learning_rates, draw_batches
from tymbal.qnn.settings import BaselineSettings

# Widths change in whole bits, so they take larger steps than weights do.
_WIDTH_STEP_SCALE = 2.0
_BETA_WARM_UP_FRACTION = 0.5


def _get_values(variables: list[Any]) -> list[Any]:
    """Return the JAX arrays of the Keras `variables`."""
    return [variable.value for variable in variables]


def create_predictor(model: Any) -> Predictor:
    """Create a compiled predictor that uses the weights that `model` has at each call."""

    @jax.jit
    def run_forward(trainable_values: Any, non_trainable_values: Any, rows: Any) -> Any:
        """Evaluate `model` on `rows`, with the given variable values."""
        inputs = rows.reshape(-1, *model.input_shape[1:])
        return model.stateless_call(trainable_values, non_trainable_values, inputs, training=False)[0].reshape(
            len(rows), -1
        )

    def predict_rows(rows: Array) -> Array:
        """Compute the outputs (N, output_count) for `rows`, with the current weights."""
        state = _get_values(model.trainable_variables), _get_values(model.non_trainable_variables)
        return apply_in_blocks(lambda block: run_forward(*state, block), rows)

    return predict_rows


def count_ebops(model: Any) -> int:
    """Count HGQ's measure of the cost of `model`: the sum, over all products, of the product of the factors' widths."""
    return sum(int(layer.ebops) for layer in model.layers if hasattr(layer, "ebops"))


def _compile_epoch(model: Any, optimiser: Any) -> Any:
    """Compile a function that advances the state of `model` and `optimiser` by one epoch."""
    step_scales = [
        1.0 if variable.name in ("kernel", "bias") else _WIDTH_STEP_SCALE for variable in model.trainable_variables
    ]
    rate_index = [variable.name for variable in optimiser.variables].index("learning_rate")

    def compute_loss(
        trainable_values: Any, non_trainable_values: Any, rows: Any, scores: Any, weights: Any, beta_scale: Any
    ) -> Any:
        """Return the batch's weighted MAE plus the scaled EBOP penalties, and the new `non_trainable_values`."""
        outputs, non_trainable_values, penalties = model.stateless_call(
            trainable_values, non_trainable_values, rows, training=True, return_losses=True
        )
        return (weights * jnp.abs(outputs[:, 0] - scores)).mean() + beta_scale * sum(penalties), non_trainable_values

    def run_epoch(state: Any, rows: Any, scores: Any, weights: Any, schedule: Any) -> Any:
        """Return `state` after one optimiser step for each entry of `schedule`."""

        def run_step(state: Any, step: Any) -> Any:
            """Update `state` for `step`: the batch indices, the learning rate and the beta scale."""
            trainable_values, non_trainable_values, optimiser_state = state
            indices, learning_rate, beta_scale = step
            gradients, non_trainable_values = jax.grad(compute_loss, has_aux=True)(
                trainable_values,
                non_trainable_values,
                rows[indices].astype(jnp.float32),
                scores[indices],
                weights[indices],
                beta_scale,
            )
            optimiser_state = [*optimiser_state[:rate_index], learning_rate, *optimiser_state[rate_index + 1 :]]
            updated_values, optimiser_state = optimiser.stateless_apply(optimiser_state, gradients, trainable_values)
            trainable_values = [
                old_value + scale * (new_value - old_value)
                for old_value, new_value, scale in zip(trainable_values, updated_values, step_scales, strict=True)
            ]
            return (trainable_values, non_trainable_values, optimiser_state), None

        return jax.lax.scan(run_step, state, schedule)[0]

    return jax.jit(run_epoch)


def fit_model(
    model: Any,
    train_images: ScoredImages,
    validation_images: ScoredImages,
    settings: BaselineSettings,
    rng: np.random.Generator,
) -> None:
    """Minimise the MAE on `train_images` plus each layer's beta times its EBOPs, and restore the best epoch.

    Epochs are compared by that sum on `validation_images`: the MAE alone would select an early, large model.
    """
    for layer in model.layers:
        for quantiser in filter(None, (getattr(layer, name, None) for name in ("iq", "toq"))):
            # With implicit broadcasting, the powers of two are computed once a batch, not once an event.
            quantiser.quantizer.bw_mapper.bw_to_x = lambda bits, shape: bits
    optimiser = keras.optimizers.Adam(settings.learning_rate)
    optimiser.build(model.trainable_variables)
    run_epoch, predict = _compile_epoch(model, optimiser), create_predictor(model)
    state = tuple(map(_get_values, (model.trainable_variables, model.non_trainable_variables, optimiser.variables)))
    arrays = [
        jnp.asarray(array)
        for array in (train_images.rows, train_images.scores, train_images.compute_weights(settings.tail_weight))
    ]
    best_epoch: BestEpochTracker[list[Array]] = BestEpochTracker()
    for epoch in range(settings.epochs):
        batches = draw_batches(rng, len(train_images.rows), settings)
        progress = (epoch + np.arange(len(batches), dtype=np.float32) / len(batches)) / settings.epochs
        beta_scales = settings.beta_start ** np.maximum(1 - progress / _BETA_WARM_UP_FRACTION, 0)
        state = run_epoch(state, *arrays, (batches, compute_learning_rates(settings, epoch, len(batches)), beta_scales))
        for variable, value in zip(
            model.trainable_variables + model.non_trainable_variables, state[0] + state[1], strict=True
        ):
            variable.assign(value)
        penalty = sum(float(layer.beta) * int(layer.ebops) for layer in model.layers if hasattr(layer, "ebops"))
        best_epoch.record_epoch(
            epoch,
            validation_images.compute_mae(predict(validation_images.rows), settings.tail_weight) + penalty,
            model.get_weights,
        )
    model.set_weights(best_epoch.state)
