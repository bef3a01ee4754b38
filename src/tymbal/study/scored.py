"""The test samples of a study, with every model's scores of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import h5py

from tymbal.calo.block import SIMULATED_ORIGIN
from tymbal.calo.readers import describe_origin
from tymbal.core.arrays import Array
from tymbal.io.scores import read_scores


def _get_sample_name(path: str | Path) -> str:
    return Path(path).name.partition(".")[0]


@dataclass(frozen=True)
class Scored:
    """Files `scores/TRAINING/SAMPLE.test.npy` and `images/SAMPLE.test.h5`. The first images are the background."""

    score_files: Sequence[str | Path]
    image_files: Sequence[str | Path]

    @property
    def samples(self) -> list[str]:
        """The sample names, background first."""
        return [_get_sample_name(path) for path in self.image_files]

    @property
    def trainings(self) -> list[str]:
        """The names of the trainings that have scores."""
        return list(dict.fromkeys(Path(path).parent.name for path in self.score_files))

    def load_scores(self, training: str, sample: str) -> Array:
        """Read the scores (event_count,) that `training` gives to `sample`."""
        paths = (path for path in self.score_files if Path(path).parent.name == training)
        return read_scores(next(path for path in paths if _get_sample_name(path) == sample))

    def load_sources(self, sample: str) -> Array | None:
        """Read the index of the library collision that dominates each image of `sample`. Real events give None."""
        with h5py.File(self.image_files[self.samples.index(sample)]) as file:
            return file["source"][()] if "source" in file else None

    def describe_origin(self, *samples: str) -> str:
        """Describe the provenance of `samples` (by default, of all samples) for a table or figure."""
        paths = dict(zip(self.samples, self.image_files, strict=True))
        origins = {name: describe_origin(paths[name]) for name in samples or paths}
        if set(origins.values()) == {SIMULATED_ORIGIN}:
            return "simulated (the embedded Pythia 8 sample)"
        return "; ".join(f"{name}: {origin}" for name, origin in origins.items())
