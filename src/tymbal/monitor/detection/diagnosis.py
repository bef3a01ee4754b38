"""The explanation of an alarm on one group's events: the tests, the features that changed, and the known faults."""

import numpy as np

from tymbal.core.arrays import Array
from tymbal.monitor.calibration import MIN_UNMASKED_EVENT_COUNT, Calibration
from tymbal.monitor.detection.feature_tests import MISSING_BLOCK
from tymbal.monitor.detection.protocol import Finding, GroupMask
from tymbal.nplm.diagnosis import KnownFaults, learn
from tymbal.stats.significance import convert_p_to_z

# A diagnosis costs as much as several batches, so a confirmed one is reused while no block's Z changes much.
_REUSE_BATCH_COUNT = 8
_MAX_REUSE_Z_CHANGE = 4.0


class AlarmExplainer:
    """Builds the `Finding` of a group whose events are in alarm."""

    def __init__(
        self, calibration: Calibration, group_index: int, mask: GroupMask, reference: Array, reuse_count: Array
    ) -> None:
        """Store the inputs of the diagnosis of the group `group_index`, whose `reference` is filtered by `mask`.

        `reuse_count`, of shape (1,), is the number of batches for which the cached diagnosis stays valid. It is updated
        in place, and the caller saves it.
        """
        self._calibration = calibration
        self._group_index = group_index
        self._mask = mask
        self._reference = reference
        self._reuse_count = reuse_count
        self._features = features = mask.apply_to_features(calibration.header.schema.features)
        self._classifiers: dict[tuple[int, ...], tuple[list[int], KnownFaults]] = {}
        self.diagnosed_z = np.zeros(len(features) + 2)
        """Each block's Z at the latest diagnosis."""
        self.min_changed_z = convert_p_to_z((1 - calibration.header.settings.confidence) / len(features))
        """The Z from which a feature is listed as changed."""

    def explain_alarm(self, block_z: Array, z_thresholds: Array, values: Array, previous: Finding) -> Finding:
        """Build the finding for the blocks whose `block_z` reach `z_thresholds`, from the latest events `values`.

        `previous` is the finding before this batch.
        """
        test_names = ["shape", *(feature.test_name for feature in self._features), "features"]
        tests = tuple(dict.fromkeys(test_names[block] for block in np.flatnonzero(block_z >= z_thresholds)))
        changed_names = self._list_changed_features(block_z[1:], z_thresholds[1:])
        if self._reuse_count[0] and np.abs(block_z - self.diagnosed_z).max() < _MAX_REUSE_Z_CHANGE:
            self._reuse_count -= 1
            return Finding(tests, changed_names or previous.features, previous.faults)
        if changed_names and not self._calibration.faults:
            return Finding(tests, changed_names)
        # A source that lacks an optional feature is diagnosed without it.
        absent_columns = tuple(self._find_optional_columns(np.isnan(values).any(0)))
        if absent_columns not in self._classifiers:
            self._classifiers[absent_columns] = self._fit_classifier(absent_columns)
        columns, classifier = self._classifiers[absent_columns]
        diagnosis = classifier.diagnose(classifier.summarise(values[:, columns]))
        is_confirmed = bool(previous.tests) and diagnosis.faults == previous.faults
        self._reuse_count[0] = _REUSE_BATCH_COUNT * is_confirmed
        self.diagnosed_z[:] = block_z
        # A correlation change leaves every marginal distribution unchanged, so `diagnosis.moved` is the fallback.
        return Finding(tests, changed_names or diagnosis.moved, diagnosis.faults)

    def _list_changed_features(self, column_z: Array, z_thresholds: Array) -> tuple[str, ...]:
        """List the features whose `column_z` is significant, by descending Z, with `MISSING_BLOCK` last."""
        names = [*self._calibration.columns, MISSING_BLOCK]
        ranking = sorted(zip(column_z.tolist(), z_thresholds.tolist(), names, strict=True), reverse=True)
        changed_names = [name for z, threshold, name in ranking if z >= min(self.min_changed_z, threshold)]
        return tuple(sorted(changed_names, key=lambda name: name == MISSING_BLOCK))

    def _find_optional_columns(self, column_mask: Array) -> list[int]:
        return [column for column in np.flatnonzero(column_mask).tolist() if self._features[column].is_optional]

    def _fit_classifier(self, absent_columns: tuple[int, ...]) -> tuple[list[int], KnownFaults]:
        """Fit the fault classifier without `absent_columns`, and return its input column indices and the classifier."""
        excluded_columns = set(absent_columns)
        examples = []
        for name, example_values in self._calibration.list_examples(self._group_index):
            values = self._mask.filter_events(example_values)
            if len(values) >= MIN_UNMASKED_EVENT_COUNT:
                examples.append((name, values))
                excluded_columns.update(self._find_optional_columns(np.isnan(values).all(0)))
        columns = [
            column
            for column, feature in enumerate(self._features)
            if feature.in_diagnosis and column not in excluded_columns
        ]
        return columns, learn(
            [self._features[column].name for column in columns],
            self._reference[:, columns],
            [(name, values[:, columns]) for name, values in examples],
            self._calibration.header.settings.confidence,
        )
