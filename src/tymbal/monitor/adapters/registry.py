"""The adapters, by the name that a calibration stores."""

from collections.abc import Iterable

from tymbal.monitor.adapters.base import Adapter
from tymbal.monitor.adapters.drift_tubes import EVENT_COLUMNS, DriftTubeAdapter
from tymbal.monitor.adapters.histograms import HistogramAdapter
from tymbal.monitor.adapters.tables import TableAdapter

ADAPTER_TYPES: dict[str, type[Adapter]] = {
    "table": TableAdapter,
    "drift_tubes": DriftTubeAdapter,
    "histograms": HistogramAdapter,
}


def select_adapter_name(feature_names: Iterable[str]) -> str:
    """Return `drift_tubes` if all `feature_names` are drift-tube event columns, and otherwise `table`."""
    return "drift_tubes" if EVENT_COLUMNS.issuperset(map(str.casefold, feature_names)) else "table"
