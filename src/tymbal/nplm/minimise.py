"""Preconditioned L-BFGS on many convex problems at once, so that each step is a few large matrix products."""

from collections.abc import Callable

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.errors import TymbalError

_HISTORY_LENGTH = 8
_MAX_ITERATIONS = 2000

type _History = list[tuple[Array, Array, Array]]
"""For each past iteration: the step s, the gradient change y, and 1 / (s . y)."""


class NoConvergenceError(TymbalError):
    """A fit did not converge."""


def _dot_rows(left: Array, right: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", left, right))


def minimise_batch(
    evaluate: Callable[[Array, Array], tuple[Array, Array]],
    initial_gradient: Array,
    preconditioner: Array,
    precision: float,
) -> Array:
    """Minimise independent problems from beta = 0, where each loss is 0, and return beta (problem_count, rank).

    `evaluate(beta, active)` returns the losses and gradients of the problems with indices `active`. `initial_gradient`
    is the gradient at 0, and `preconditioner` (rank, rank) approximates the inverse Hessian. A problem has converged
    when the predicted decrease of its loss is below `precision` squared times the decrease so far.
    """
    solution = np.zeros(initial_gradient.shape)
    active: Array = np.arange(len(solution))
    beta = solution.copy()
    gradient = initial_gradient
    loss: Array = np.zeros(len(active))
    step_size: Array = np.ones(len(active))
    direction = -(gradient @ preconditioner)
    history: _History = []
    for _ in range(_MAX_ITERATIONS):
        slope = _dot_rows(gradient, direction)
        is_unconverged = -slope > precision**2 * np.maximum(-loss, 0.1)
        if not is_unconverged.all():
            solution[active[~is_unconverged]] = (beta + step_size[:, None] * direction)[~is_unconverged]
            if not is_unconverged.any():
                return solution
            state = (active, loss, step_size, slope, beta, gradient, direction)
            active, loss, step_size, slope, beta, gradient, direction = (array[is_unconverged] for array in state)
            history = [
                (step[is_unconverged], change[is_unconverged], rho[is_unconverged]) for step, change, rho in history
            ]
        step = step_size[:, None] * direction
        trial_loss, trial_gradient = evaluate(beta + step, active)
        gradient_change = trial_gradient - gradient
        curvature = _dot_rows(step, gradient_change)
        # The loss is summed in single precision, so near the minimum only the slope can show a decrease.
        slope_shows_decrease = (trial_loss < loss + 1e-4 * (1 - loss)) & (curvature < -1.9 * step_size * slope)
        is_accepted = (trial_loss < loss) | slope_shows_decrease
        # A rejected step still measures the curvature, which shortens the next step.
        rho = np.divide(1, curvature, out=np.zeros_like(curvature), where=curvature > 0)
        history = [*history[1 - _HISTORY_LENGTH :], (step.astype(np.float32), gradient_change.astype(np.float32), rho)]
        beta = np.where(is_accepted[:, None], beta + step, beta)
        gradient = np.where(is_accepted[:, None], trial_gradient, gradient)
        loss = np.where(is_accepted, trial_loss, loss)
        step_size = np.where(is_accepted, 1.0, step_size / 2)
        direction = -_apply_inverse_hessian(gradient, history, preconditioner)
    raise NoConvergenceError(f"a fit did not converge in {_MAX_ITERATIONS} steps. Raise the penalty or the tolerance.")


def _apply_inverse_hessian(gradient: Array, history: _History, preconditioner: Array) -> Array:
    """Multiply `gradient` by the L-BFGS estimate of the inverse Hessian, with the two-loop recursion."""
    vector = gradient.astype(np.float32)
    alphas = []
    for step, gradient_change, rho in reversed(history):
        alphas.append((rho * _dot_rows(step, vector)).astype(np.float32))
        vector -= alphas[-1][:, None] * gradient_change
    vector = (vector @ preconditioner).astype(np.float32)
    for (step, gradient_change, rho), alpha in zip(history, reversed(alphas), strict=True):
        vector += (alpha - rho * _dot_rows(gradient_change, vector)).astype(np.float32)[:, None] * step
    return vector
