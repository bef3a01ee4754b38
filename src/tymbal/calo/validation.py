"""Validation of an array as calorimeter images. Error messages begin with `source`, the array's description."""

import numpy as np

from tymbal.calo.geometry import REGION_MAX, SHAPE, Images
from tymbal.core.arrays import Array
from tymbal.core.errors import InputError, require


def validate_image_shape(shape: tuple[int, ...], source: str, max_event_count: int | None = None) -> None:
    """Raise `InputError` unless `shape` is (N, 18, 14) or (N, 18, 14, 1), with N up to `max_event_count`."""
    remedy = "Save one image of region counts for each event."
    if shape[1:3] == SHAPE[::-1]:
        remedy = "Transpose those two axes."
    elif shape == SHAPE:
        remedy = "Add a first axis for the events."
    require(
        shape[1:] in (SHAPE, (*SHAPE, 1)), f"{source} has shape {shape}; expected (N, 18, 14), phi before eta. {remedy}"
    )
    if max_event_count is not None and shape[0] > max_event_count:
        raise InputError(f"{source} has {shape[0]:,} events, and the limit is {max_event_count:,}. Split the input.")


def convert_to_images(array: Array, source: str, first_event: int = 0) -> Images:
    """Convert `array` to uint16 images, if it holds only integers from 0 to 1023.

    Error messages begin with `source`, and offset their event index by `first_event`.
    """
    validate_image_shape(array.shape, source)
    require(array.dtype.kind in "iuf", f"{source} holds values of type {array.dtype}. Save the counts as numbers.")
    array = array.reshape(-1, *SHAPE)
    if array.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            images = array.astype(np.uint16, order="C")
        if images.max(initial=0) <= REGION_MAX and np.array_equal(images, array):
            return images
    else:
        # Viewed as unsigned, a negative count is a large one, so one pass detects both errors.
        unsigned_counts = np.ascontiguousarray(array).view(array.dtype.str.replace("i", "u"))
        if int(unsigned_counts.max(initial=0)) <= min(REGION_MAX, np.iinfo(array.dtype).max):
            return unsigned_counts.astype(np.uint16, copy=False)
    checks = (
        (~np.isfinite(array), "NaN or infinite", "Remove that event."),
        (array < 0, "negative", "Use raw counts, with nothing subtracted."),
        (array > REGION_MAX, f"too large, as regions saturate at {REGION_MAX}", "Use 10-bit counts without flag bits."),
        (array != np.floor(array), "fractional", "Use integer counts of 0.5 GeV, not GeV or scaled values."),
    )
    is_invalid, cause, remedy = next(check for check in checks if check[0].any())
    event_index, phi, eta = np.unravel_index(is_invalid.argmax(), is_invalid.shape)
    raise InputError(
        f"{source} holds {array[event_index, phi, eta]} at [{first_event + event_index}, {phi}, {eta}], "
        f"which is {cause}. {remedy}"
    )
