"""Training of a teacher from image files, to a teacher file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tymbal.calo.readers import describe_origin, load_images
from tymbal.calo.settings import TeacherSettings
from tymbal.core.atomic import require_distinct_output, write_file_atomically
from tymbal.core.errors import require
from tymbal.core.seeds import create_generator
from tymbal.core.stored import require_replaceable

# The study's 50 % for training and 10 % for validation, without its test split.
_IMAGES_PER_VALIDATION_IMAGE = 6


def teach_files(
    paths: Sequence[str | Path],
    validation_path: str | Path | None,
    output_path: str | Path,
    settings: TeacherSettings,
    seed: int,
) -> dict[str, Any]:
    """Train a teacher on the images in `paths`, save it to `output_path`, and return the record of its training.

    Without `validation_path`, `seed` selects a sixth of the images for validation.
    """
    require_distinct_output(output_path, *paths, *([validation_path] if validation_path else []))
    require_replaceable(output_path, "teacher")
    images = load_images(*paths).images
    if validation_path:
        validation_images = load_images(validation_path).images
    else:
        require(len(images) > 1, f"{paths[0]}: one image is too few to both train and validate on. Add more events.")
        is_validation = create_generator(seed, "held out").permutation(len(images)) % _IMAGES_PER_VALIDATION_IMAGE == 0
        images, validation_images = images[~is_validation], images[is_validation]
    # Entered first, so that an unwritable output is rejected before the training, not after it.
    with write_file_atomically(output_path) as staging_path:
        from tymbal.calo.training import train_teacher

        teacher = train_teacher(images, validation_images, settings, seed)
        teacher.meta["origin"] = describe_origin(*paths)
        teacher.save(staging_path)
    return teacher.meta
