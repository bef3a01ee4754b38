"""The figures and tables of the report, in order, with their captions."""

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from tymbal.study.report import views


@dataclass(frozen=True, eq=False)
class Exhibit:
    """A figure, or a table if `view` is given. `name` is the stem of its result file."""

    name: str
    title: str
    caption: str
    view: Callable[[pl.DataFrame], views.TextTable] | None = None
    source_name: str | None = None
    """The stem of the CSV file to show, if it differs from `name`."""
    row_filter: pl.Expr | None = None
    """Selects the rows of that file to show."""
    origin: str | None = None
    """The data source, if the result file does not record it."""


_IS_MEASURED = pl.col("source") == "measured"
_SEED_NOTE = "A ± is the standard deviation over seeds."

_TRIGGER_EXHIBITS = (
    Exhibit(
        "students",
        "Physics beside cost",
        "As the trigger paper's table 1, on the first signal. Error is the mean absolute error to the teacher's score, "
        "and distance the earth mover's distance between the two distributions. total-et and highest-region are plain "
        "cuts. A model without a tool was not synthesised. Counts of different tools do not compare, and Yosys's leave "
        f"out routing. {_SEED_NOTE} The interval is that of the samples' statistics.",
        views.format_students,
        row_filter=_IS_MEASURED,
    ),
    Exhibit(
        "published",
        "The published models",
        "Not from this study. Costs are the trigger paper's table 1. The physics is computed from its authors' scores "
        "of hadronic top pairs; that of lgn-lt2 is from their notebook. The sample, the teacher and the tool differ "
        "from ours, so compare the order of the rows, and not their numbers.",
        views.format_students,
        source_name="students",
        row_filter=~_IS_MEASURED,
    ),
    Exhibit(
        "trigger_scores",
        "Anomaly scores",
        "Each model's scores of the background and the signals, as the trigger paper's figure 1a. First seed. A "
        "faithful student follows the teacher's black line.",
    ),
    Exhibit(
        "trigger_roc",
        "Efficiency against trigger rate",
        "As the trigger paper's figure 1b. First seed. Points are the working points, with 68 % intervals. The grey "
        "lines are plain cuts on an image's total and on its highest region.",
    ),
    Exhibit(
        "trigger_resources",
        "Physics against cost",
        "Distance to the teacher, and AUC, against FPGA resources, as the trigger paper's figure 2. Each tool has its "
        "own column, and the last is of the published models, on CMS's data. Bars are the standard deviation over "
        "seeds, and lines join the models of one family.",
    ),
    Exhibit(
        "working_points",
        "Efficiency at each rate",
        "The first signal, at the loosest cut that keeps the background under the rate. A cut needs 10 background "
        f"events above it. {_SEED_NOTE} The numbers hold every signal and seed, with thresholds and intervals.",
        views.format_working_points,
    ),
    Exhibit(
        "performance",
        "Every sample",
        f"AUC against the background, and the earth mover's distance to the teacher's scores. {_SEED_NOTE}",
        views.format_performance,
    ),
    Exhibit(
        "paired",
        "Each student minus each baseline",
        "The difference in efficiency at 10 kHz; a positive one favours the student. Both see the same resampled "
        "events. The ± holds the errors from events and from seeds. The numbers have every signal and measure.",
        views.format_paired_differences,
    ),
    Exhibit(
        "trigger_gain",
        "What a model adds to the plain cuts",
        "The efficiency gained at a total of 10 kHz when the model joins a menu of the two plain cuts. The rate is "
        "shared out on one half of the events and measured on the other. The ± is from the events; the standard "
        "deviation over seeds is in brackets.",
        views.format_trigger_gain,
    ),
    Exhibit(
        "trigger_rate",
        "The rate that a cut gives",
        "Each student's integer cut, and how its rate moves with pile-up, between runs, and with one region stuck at "
        "zero (dead) or at full scale (hot). First seed.",
    ),
    Exhibit(
        "student_weights",
        "What a student looks at",
        "The share of each circuit's weight that traces back to each region, and to each threshold. It describes the "
        "wiring, and not how often a comparison fires.",
    ),
    Exhibit(
        "sample_tuning",
        "The images beside CMS's",
        "This study's images and teacher, with values of 2017 data and of the published teacher. Where the "
        "efficiencies differ, so does the task's difficulty.",
    ),
    Exhibit(
        "image_test",
        "Held-out images against the training images",
        "The NPLM test on five features of an image. The first row should show no discrepancy. The second, with signal "
        "mixed in, shows that the test can see one.",
        views.format_image_test,
    ),
)
_DRIFT_EXHIBITS = (
    Exhibit("drift_display", "A muon", "The cells that fired in each chamber, and the stubs fitted to them."),
    Exhibit(
        "drift_reconstruction",
        "Stubs against the truth",
        "Efficiency and errors of the exhaustive fit and of the monitoring paper's hybrid method, at each level of "
        "noise, and the cost of the hybrid's firmware. A fake stub has no muon; a mistimed one is over 30 ns off.",
    ),
    Exhibit(
        "drift_simulator",
        "The simulator beside real runs",
        "Simulated distributions, with points for any real run in the config. The last panel divides twelve figures of "
        "the simulation by those of the real run.",
    ),
    Exhibit(
        "drift_throughput",
        "From hits to events",
        "Throughput against batch size, as the monitoring paper's figure 2: the best of three wall times, at 8 bytes a "
        "hit. It depends on the machine and on its load.",
    ),
)
_MONITORING_EXHIBITS = (
    Exhibit(
        "dqm_statistic",
        "The test statistic of faulty batches",
        "With the monitoring paper's settings and five features, as its figure 3. A level is a setting's per cent of "
        "nominal. Z is that of the median batch.",
    ),
    Exhibit(
        "fault_power",
        "Power against the fault's level",
        "The share of batches that raise an alarm, at one false-alarm rate for all methods: the grey line. The default "
        "is the monitor's test: NPLM, with a smooth test of each feature. It and the two plain tests get more features "
        "and a larger reference than the paper's settings do.",
    ),
    Exhibit(
        "faults",
        "Every fault and method",
        "Power, with the median Z in brackets; a * marks a Z beyond the toys' reach, which is extrapolated. For "
        "healthy batches the power is the measured false-alarm rate. paper is NPLM with the paper's settings, "
        "features and reference size. default is the monitor's, and ks and chi2 test one feature at a time; these get "
        "every feature and the whole reference. paper-inputs gives them the paper's inputs instead, large-reference "
        "then adds the whole reference, and three-hits also the events that lack a hit. The numbers hold every batch "
        "size.",
        views.format_faults,
    ),
    Exhibit(
        "fault_half_events",
        "Half the events",
        "The power of tymbal's default test, beside that of the paper's settings with twice the events. The default "
        "also has more features and a larger reference; the table above sets those causes apart.",
        views.format_fault_half_events,
    ),
    Exhibit(
        "fault_diagnosis",
        "Diagnosis",
        "What the default test's alarms are called. Taught: a fault at a level of which it had examples. Other "
        "strength: at another level. Left out: with that fault's examples taken away. Other fault: one that has none. "
        "In the last two cases the right answer is 'unknown'.",
        views.format_fault_diagnosis,
    ),
    Exhibit(
        "nplm_null",
        "The test statistic of healthy data",
        "Toys under the null, with the chi-squared distribution fitted to them. The line is one more healthy batch.",
    ),
    Exhibit(
        "nplm_tuning",
        "Tuning the test",
        "The kernel's width, the number of centres and the penalty, chosen from reference events alone by the "
        "monitoring paper's rules.",
    ),
    Exhibit(
        "dqm_scaling",
        "Time against events",
        "One whole fit, as the monitoring paper's figure 4. Points are medians, and bars span the repeats. It depends "
        "on the machine and on its load.",
    ),
)
_VARIANT_EXHIBITS = (
    Exhibit(
        "variants",
        "What each variant changes",
        "A result that it makes again is shown under the baseline's. The claims are judged on the baseline alone.",
        views.format_variants,
        origin="This study's config",
    ),
    Exhibit("trigger_variants", "The models in each variant", "Each model's physics and cost, beside the baseline's."),
)
INPUTS = Exhibit(
    "inputs",
    "Input files",
    "The data and models that the study started from. Those that ship with tymbal are named from its root.",
    views.format_inputs,
    origin="The files themselves",
)
SECTIONS = {
    "Variants": _VARIANT_EXHIBITS,
    "Trigger": _TRIGGER_EXHIBITS,
    "Drift tubes": _DRIFT_EXHIBITS,
    "Monitoring": _MONITORING_EXHIBITS,
}
