"""Settings of the samples, the detector simulation and the teacher."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self, get_args

from annotated_types import Interval, Len, MinLen

from tymbal.core.errors import require
from tymbal.core.settings import Fraction, NonNegativeFloat, PositiveFloat, PositiveInt, ValidatedSettings

Process = Literal["zerobias", "tt_dileptonic", "tt_semileptonic", "tt_hadronic", "higgs_bb"]
PROCESSES = get_args(Process)
LIBRARY_PROCESSES = ("minimum_bias", "hard_qcd", *PROCESSES[1:])
"""The files of a library. An event's `source` is 2^32 times its file's index here, plus its index in that file."""

_ImageCount = Annotated[int, Interval(ge=1, le=10**9)]
_FileList = Annotated[tuple[str, ...], MinLen(1)]
_MeanPileup = Annotated[float, Interval(gt=0, le=1000)]
# Fewer than 100 collisions would not fill three splits.
_CollisionCount = Annotated[int, Interval(ge=100, le=10**7)]


def list_library_processes(process: str) -> list[str]:
    """List the library files that the images of `process` use: both pile-up files, and the signal's file."""
    return [name for name in LIBRARY_PROCESSES if name in (*LIBRARY_PROCESSES[:2], process)]


@dataclass(frozen=True)
class SplitSizes(ValidatedSettings):
    """The number of images to simulate for each split."""

    train: _ImageCount = 5000
    """Images to train on."""
    validation: _ImageCount = 1000
    """Images to choose settings and epochs on."""
    test: _ImageCount = 4000
    """Images to report on."""


@dataclass(frozen=True)
class SplitFiles(ValidatedSettings):
    """Files that are already split, and keep their split."""

    train: _FileList
    """Files to train on."""
    validation: _FileList
    """Files to choose settings and epochs on."""
    test: _FileList
    """Files to report on."""


@dataclass(frozen=True)
class SampleSettings(ValidatedSettings):
    """A simulated process; a published data set, which overrides it; or the user's files, which override both."""

    process: Process | None = None
    """What to simulate: zerobias, tt_dileptonic, tt_semileptonic, tt_hadronic or higgs_bb."""
    events: SplitSizes = SplitSizes()
    """The number of images to simulate."""
    dataset: str | None = None
    """A data set to download, by its name in `resources/downloads.yaml`."""
    raw_files: PositiveInt | None = None
    """Maximum raw files to fetch, if the data set is from Open Data. By default the manifest's `default_files`."""
    files: tuple[str, ...] = ()
    """ROOT, HDF5 or NumPy files, to be split 50 / 10 / 40 % by the seed."""
    split_files: SplitFiles | None = None
    """Files that are split already."""
    accepted_only: bool = True
    """Keep only the signal events with a generated jet of pT > 30 GeV in |eta| < 2.4, where that is known."""
    origin: str | None = None
    """The label of the sample's files in figures and tables. By default their names, or the data set's description."""

    def check_consistency(self) -> None:
        require(self.process or not self.is_simulated, "a sample needs a process, a dataset, files or split_files.")
        require(not (self.files and self.split_files), "a sample has both files and split_files. Keep one.")

    @property
    def paths(self) -> tuple[str, ...]:
        """All of the user's files."""
        splits = self.split_files
        return (*splits.train, *splits.validation, *splits.test) if splits else self.files

    @property
    def is_simulated(self) -> bool:
        """Whether the images come from the simulation."""
        return not (self.paths or self.dataset)

    def apply_overrides(self, is_background: bool) -> Self:
        """Reset the settings that the sample's files override.

        If `is_background` is set, `accepted_only` is disabled, because a rate is a fraction of all crossings.
        """
        if self.is_simulated:
            return self
        return replace(self, process=None, events=SplitSizes(), accepted_only=self.accepted_only and not is_background)


@dataclass(frozen=True)
class DetectorSettings(ValidatedSettings):
    """The response of the towers. A tuple has one value for each of the seven rings of regions, from eta = 0 out."""

    em_scale: PositiveFloat = 0.72
    """Measured over true energy of photons and electrons."""
    hadron_scale: PositiveFloat = 0.56
    """Measured over true energy of a hard hadron."""
    hadron_half_gev: NonNegativeFloat = 0.4
    """The transverse energy at which the response to hadrons is half of `hadron_scale`."""
    em_resolution: NonNegativeFloat = 0.1
    """Relative resolution for photons and electrons of 1 GeV; it falls as the square root of the energy."""
    hadron_resolution: NonNegativeFloat = 1.3
    """The same for hadrons."""
    threshold_gev: Annotated[tuple[NonNegativeFloat, ...], Len(7, 7)] = (0.78, 0.48, 0.5, 0.38, 0.9, 1.0, 0.95)
    """Zero suppression: the minimum measured transverse energy that a tower's layer reports."""
    noise_occupancy: Annotated[tuple[Fraction, ...], Len(7, 7)] = (0.76, 0.28, 0.08, 0.3, 0.05, 0.06, 0.08)
    """The probability that a region holds counts from electronics and from other bunch crossings."""
    noise_counts: Annotated[float, Interval(gt=1, le=100)] = 1.57
    """The mean of those counts, which follow a geometric distribution."""


@dataclass(frozen=True)
class PileupSettings(ValidatedSettings):
    """Inelastic collisions per bunch crossing: Poisson, around a mean that depends on the fill."""

    low_share: Fraction = 0.34
    """The fraction of crossings from fills at low luminosity."""
    low_mean: _MeanPileup = 2.4
    """Their mean number of collisions."""
    mean: _MeanPileup = 31.0
    """The mean number of collisions in the other fills."""
    spread: _MeanPileup = 10.5
    """The standard deviation of that mean over fills and time. It follows a gamma distribution."""


@dataclass(frozen=True)
class LibrarySizes(ValidatedSettings):
    """The number of collisions that the target `deposits` generates. The defaults are the embedded library's."""

    minimum_bias: _CollisionCount = 24_000
    """Inelastic collisions without a scattering of pT > 15 GeV."""
    hard_qcd: _CollisionCount = 18_000
    """Those with one, spread about evenly in log pT and weighted back."""
    tt_dileptonic: _CollisionCount = 6000
    """Top pairs in which both W bosons decay to leptons."""
    tt_semileptonic: _CollisionCount = 3000
    """Top pairs in which one does."""
    tt_hadronic: _CollisionCount = 5000
    """Top pairs in which neither does."""
    higgs_bb: _CollisionCount = 3000
    """Higgs bosons from gluon fusion that decay to b quarks."""


@dataclass(frozen=True)
class SimulationSettings(ValidatedSettings):
    """The conversion of library events to images."""

    detector: DetectorSettings = DetectorSettings()
    """The response of the calorimeter."""
    pileup: PileupSettings = PileupSettings()
    """The collisions in every image, of signal and background alike."""
    library: str | None = None
    """A directory of deposits that the target `deposits` made, instead of the embedded ones."""
    generated: LibrarySizes = LibrarySizes()
    """The size of the library that the target `deposits` makes."""
    real_files: tuple[str, ...] = ()
    """Real background files for `sample_tuning` to plot beside the sample."""


@dataclass(frozen=True)
class TeacherSettings(ValidatedSettings):
    """The training of the teacher."""

    epochs: Annotated[int, Interval(ge=1, le=10**4)] = 9
    """Training epochs. The one with the minimum validation error is kept."""
    images_per_epoch: Annotated[int, Interval(ge=1, le=10**8)] = 150_000
    """Images drawn in an epoch; at most 4 times the number of training images."""
    batch_size: Annotated[int, Interval(ge=1, le=10**4)] = 64
    """Images in a step."""
    learning_rate: Annotated[float, Interval(gt=0, le=1)] = 1e-3
    """Adam's peak learning rate."""
    validation_images: Annotated[int, Interval(ge=1, le=10**8)] = 20_000
    """Maximum validation images that choose the epoch, taken evenly from those given."""
