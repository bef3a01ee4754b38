# The inputs and settings of each baseline.
from tymbal.qnn.settings import BaselineSettings


def get_baseline(wildcards):
    """Return the settings of the baseline that `wildcards.baseline` is a training of."""
    return CONFIG.baselines[parse_training_name(wildcards.baseline)[0]]


def serialize_baseline(wildcards):
    """Serialise the settings that the training `wildcards.baseline` depends on, as JSON."""
    settings = serialize_settings(get_baseline(wildcards), BaselineSettings)
    del settings["synthesise"]
    return json.dumps(settings)


def list_baseline_examples(split):
    """List each image file of `split` that a baseline learns from, followed by the teacher's scores of it."""
    return [
        path
        for sample in TRIGGER.training_samples
        for path in (RESULTS / f"images/{sample}.{split}.h5", RESULTS / f"scores/{TEACHER}/{sample}.{split}.npy")
    ]


def prefix_pairs(flag, paths):
    """Build command arguments with `flag` before each consecutive pair of `paths`."""
    return [argument for pair in zip(paths[::2], paths[1::2]) for argument in (flag, *map(str, pair))]
