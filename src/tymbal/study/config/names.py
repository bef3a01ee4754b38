"""The model and study names that every study has."""

TEACHER = "teacher"
CONTROLS = ("total-et", "highest-region")
"""Threshold cuts on an image's total count and on its maximum count."""
BASELINE = "baseline"
"""The name of the study itself, as opposed to its variants."""
SEED_PATTERN = r"(?:\.seed\d+)?"
"""The suffix that turns a model's name into the name of one of its trainings."""


def format_training_name(model: str, seed: int) -> str:
    """Format the name of the training of `model` with `seed`: `lgn` for seed 0, and `lgn.seed2` for seed 2."""
    return f"{model}.seed{seed}" if seed else model


def parse_training_name(training: str) -> tuple[str, int]:
    """Split the name `training` into its model and seed. This is the inverse of `format_training_name`."""
    model, _, seed = training.partition(".seed")
    return model, int(seed or 0)
