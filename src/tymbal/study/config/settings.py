"""The study's config: every package's settings, and the roles of the samples."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from annotated_types import Interval, MaxLen, MinLen

from tymbal.calo.settings import SampleSettings, SimulationSettings, TeacherSettings
from tymbal.core.errors import require
from tymbal.core.settings import NonNegativeInt, PositiveFloat, ValidatedSettings
from tymbal.drift.hybrid.settings import HybridStudy
from tymbal.drift.simulate.settings import DriftStudy
from tymbal.hardware.settings import HardwareSettings
from tymbal.lgn.settings import Student
from tymbal.nplm.study_settings import NplmStudy
from tymbal.qnn.settings import BaselineSettings
from tymbal.stats.rates import BUNCHES, RATES_KHZ, compute_crossing_rate_khz
from tymbal.study.config.campaign import DqmStudy
from tymbal.study.config.downloads import Downloads
from tymbal.study.config.names import BASELINE, CONTROLS, TEACHER, format_training_name

DEFAULT_PRESET = "default"
SeedCount = Annotated[int, Interval(ge=1, le=100)]
_MAX_ENTRY_COUNT = MaxLen(100)


@dataclass(frozen=True)
class StudyTeacher(TeacherSettings):
    """The teacher: trained here, or yours."""

    file: str | None = None
    """Your own teacher, used as it is: a `.tymbal` model, or a `.py` file that defines `score(images)`."""
    reads: tuple[str, ...] = ()
    """Files that your `.py` teacher reads, such as its weights. When one changes, the scores are recomputed."""

    def check_consistency(self) -> None:
        super().check_consistency()
        require(self.file or not self.reads, "reads is set, and file is not. Set file to your teacher's path.")


@dataclass(frozen=True)
class StudyStudent(Student):
    """A student: trained here, or yours."""

    file: str | None = None
    """A `.tymbal` circuit of (18, 14) images, used as it is."""
    seeds: SeedCount | None = None
    """Number of trainings. By default `trigger.seeds`."""


@dataclass(frozen=True)
class StudyBaseline(BaselineSettings):
    """A QKeras or HGQ student."""

    seeds: SeedCount | None = None
    """Number of trainings. By default `trigger.seeds`."""


@dataclass(frozen=True)
class Trigger(ValidatedSettings):
    """The roles of the samples, and the working points at which the models are compared."""

    background: str = "zerobias"
    """The sample that the teacher learns, and that sets the rates."""
    outliers: tuple[str, ...] = ("tt_dileptonic",)
    """Samples that the students learn from, beside the background."""
    signals: Annotated[tuple[str, ...], MinLen(1)] = ("tt_hadronic", "tt_semileptonic", "higgs_bb")
    """Samples to test on. The table `students` reports the first."""
    rates_khz: tuple[PositiveFloat, ...] = RATES_KHZ
    """Rates of the working points. 10 kHz is always one."""
    bunches: Annotated[int, Interval(ge=1, le=3564)] = BUNCHES
    """Colliding bunches. 2,544 cross at 28,610 kHz."""
    seeds: SeedCount = 1
    """Number of trainings of each student and baseline. Tables give the mean and the spread."""

    def check_consistency(self) -> None:
        for role in (self.outliers, self.signals):
            names = (self.background, *role)
            require(len(set(names)) == len(names), f"{names} contains a duplicate sample. List it once.")
        max_rate_khz = compute_crossing_rate_khz(self.bunches)
        require(max(self.rates_khz, default=0) <= max_rate_khz, f"rates_khz must be at most {max_rate_khz:g}.")

    @property
    def training_samples(self) -> tuple[str, ...]:
        """The samples that students train on."""
        return (self.background, *self.outliers)

    @property
    def test_samples(self) -> tuple[str, ...]:
        """The samples that every model scores."""
        return (self.background, *self.signals)


@dataclass(frozen=True)
class Study(ValidatedSettings):
    """The config of a tymbal study."""

    preset: str = DEFAULT_PRESET
    """The overlay in `config/` to start from. A profile sets it."""
    results: str | None = None
    """The directory of the results. By default `results/PRESET`."""
    seed: NonNegativeInt = 0
    """The seed from which all others follow."""
    samples: Annotated[dict[str, SampleSettings], _MAX_ENTRY_COUNT] = field(default_factory=dict)
    """Calorimeter samples by name."""
    simulation: SimulationSettings = field(default_factory=SimulationSettings)
    """The embedded sample."""
    teacher: StudyTeacher = field(default_factory=StudyTeacher)
    """The autoencoder, or your own teacher."""
    trigger: Trigger = field(default_factory=Trigger)
    """The samples' roles and the working points."""
    students: Annotated[dict[str, StudyStudent], _MAX_ENTRY_COUNT] = field(default_factory=dict)
    """Logic-gate students by name. `NAME: null` leaves one out."""
    baselines: Annotated[dict[str, StudyBaseline], _MAX_ENTRY_COUNT] = field(default_factory=dict)
    """QKeras and HGQ students by name. `NAME: null` leaves one out, and `baselines: null` all."""
    hardware: HardwareSettings = field(default_factory=HardwareSettings)
    """The FPGA, the checks and the vendor flow."""
    nplm: NplmStudy = field(default_factory=NplmStudy)
    """The two-sample tests."""
    drift: DriftStudy = field(default_factory=DriftStudy)
    """The drift tubes."""
    hybrid: HybridStudy = field(default_factory=HybridStudy)
    """The drift tubes' two networks and their firmware."""
    dqm: DqmStudy = field(default_factory=DqmStudy)
    """The drift tubes' fault campaign."""
    downloads: Downloads = field(default_factory=Downloads)
    """The real data, and where they are kept."""
    variants: Annotated[dict[str, dict[str, Any]], _MAX_ENTRY_COUNT] = field(default_factory=dict)
    """Studies by name that differ from this one in the settings given, and share its other results."""

    def check_consistency(self) -> None:
        for path in (*self.user_files, self.results or "", self.simulation.library or ""):
            require(not re.search(r"[{}]|<\w+>", path), f"{path}: Snakemake reads {{}} and <> as wildcards. Rename it.")
        for name in (*self.samples, *self.students, *self.baselines, *self.variants):
            require(
                re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]*", name),
                f"the name '{name}' becomes part of file names. Use letters, digits, '_' and '-'.",
            )
        models = [name.lower() for name in (TEACHER, *CONTROLS, *self.students, *self.baselines)]
        duplicates = sorted({name for name in models if models.count(name) > 1})
        require(not duplicates, f"two models are named {duplicates}. Rename one.")
        for name in self.students | self.baselines:
            require(not name.startswith(("hybrid-", "published-")), f"the study has models like {name}. Rename yours.")
        require(BASELINE not in self.variants, f"'{BASELINE}' names the study itself. Rename that variant.")
        for name, overrides in self.variants.items():
            for key in ("preset", "results", "variants"):
                require(
                    key not in overrides, f"the variant {name} sets '{key}', which all variants share. Delete the line."
                )

    @property
    def results_directory(self) -> Path:
        """The directory of the results."""
        return Path(self.results or Path("results", self.preset))

    @property
    def user_files(self) -> list[str]:
        """The data and models that the config names by their paths."""
        paths = (
            *(path for sample in self.samples.values() for path in sample.paths),
            *self.simulation.real_files,
            *(model.file for model in (self.students | self.baselines).values()),
            self.teacher.file,
            *self.teacher.reads,
            *self.drift.runs,
            self.hybrid.run,
            *self.dqm.paths,
        )
        return [path for path in paths if path]

    @property
    def used_samples(self) -> tuple[str, ...]:
        """The samples that have a role."""
        return tuple(dict.fromkeys((*self.trigger.training_samples, *self.trigger.signals)))

    def list_trainings(self, model: str) -> list[str]:
        """List the names of the trainings of `model`: its own name, then `NAME.seed1` and so on."""
        settings = self.students.get(model) or self.baselines.get(model)
        seed_count = 1 if settings is None or settings.file else settings.seeds or self.trigger.seeds
        return [format_training_name(model, seed) for seed in range(seed_count)]
