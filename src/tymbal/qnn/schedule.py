"""The training schedule of every network: seeded batches, a cosine learning rate, and selection of the best epoch."""

import math
from collections.abc import Callable

import numpy as np

from tymbal.core.arrays import Array
from tymbal.core.errors import TymbalError
from tymbal.core.progress import log
from tymbal.qnn.settings import ScheduleSettings

_WARM_UP_FRACTION = 0.03
_MAX_PASSES_PER_EPOCH = 20


def draw_batches(rng: np.random.Generator, event_count: int, settings: ScheduleSettings) -> Array:
    """Draw one epoch's indices below `event_count`, of shape (step_count, batch_size), from whole shuffles."""
    draw_count = min(settings.epoch_events or event_count, _MAX_PASSES_PER_EPOCH * event_count)
    batch_size = min(settings.batch_size, draw_count)
    indices = np.concatenate([rng.permutation(event_count) for _ in range(math.ceil(draw_count / event_count))])
    return indices[: draw_count // batch_size * batch_size].reshape(-1, batch_size).astype(np.int32)


def compute_learning_rates(settings: ScheduleSettings, epoch: int, step_count: int) -> Array:
    """Compute the rates of the `step_count` steps of `epoch`: a linear warm-up, then half a cosine down to zero."""
    progress = (epoch + (np.arange(step_count) + 0.5) / step_count) / settings.epochs
    rates = settings.learning_rate * np.minimum(progress / _WARM_UP_FRACTION, 1) * (1 + np.cos(np.pi * progress)) / 2
    return np.asarray(rates, np.float32)


class BestEpochTracker[State]:
    """The state of the epoch with the minimum validation loss."""

    def __init__(self) -> None:
        self._loss = math.inf
        self._state: State | None = None

    def record_epoch(self, epoch: int, loss: float, get_state: Callable[[], State]) -> None:
        """Log the validation `loss` of `epoch`, and keep `get_state()` if it is the minimum so far."""
        log.info("epoch %d: validation loss %.4f", epoch + 1, loss)
        if loss < self._loss:
            self._loss, self._state = loss, get_state()

    @property
    def state(self) -> State:
        """The best state. Raises `TymbalError` if no loss was finite."""
        if self._state is None:
            raise TymbalError("training diverged: no epoch has a finite validation loss. Lower learning_rate.")
        return self._state
