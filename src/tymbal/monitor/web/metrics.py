"""The monitor's view as Prometheus metrics."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector


@dataclass
class ViewCollector(Collector):
    """Converts `view`, a snapshot from `build_view`, to metrics."""

    view: Mapping[str, Any]

    def _collect_group_metrics(self) -> Iterator[Metric]:
        groups = [(group["last"] or {}) | group for group in self.view["chambers"]]
        for family, name, key, description in (
            (GaugeMetricFamily, "alarm", "active", "1 while the chamber is in alarm."),
            (GaugeMetricFamily, "unacknowledged", "unacknowledged", "1 while an alarm waits to be acknowledged."),
            (GaugeMetricFamily, "t", "t", "The last batch's test statistic."),
            (GaugeMetricFamily, "p_value", "p_value", "The last batch's p-value."),
            (GaugeMetricFamily, "evidence", "evidence", "The accumulated evidence; an alarm starts at 1."),
            (CounterMetricFamily, "batches", "batches", "Batches of events judged."),
            (CounterMetricFamily, "events", "events", "Events judged."),
            (CounterMetricFamily, "alarms", "alarms", "Alarms raised."),
        ):
            metric = family(f"tymbal_{name}", description, labels=["chamber"])
            for group in groups:
                if group.get(key) is not None:
                    metric.add_metric([str(group["name"])], group[key])
            yield metric

    def collect(self) -> Iterator[Metric]:
        """Yield the metrics of each group, of the source and of the monitor."""
        view = self.view
        source = view["source"]
        yield from self._collect_group_metrics()
        for name, value, description in (
            ("run_active", view["run"]["active"], "1 during a run."),
            ("source_silent", source["active"], "1 while the source is in alarm for silence or a lost broker."),
            ("source_quiet_seconds", source["quiet_s"], "Time since the last hit or event."),
            ("behind", source["behind"], "1 while the monitor has a backlog."),
            ("backlog_bytes", source["backlog_bytes"], "Unread bytes; absent for a pipe."),
            ("held_up", bool(view["trouble"]), "1 while the monitor cannot read or save."),
            ("masked_channels", len(view["masks"]), "Channels that the operator has masked."),
            ("webhook_pending", view["webhook_pending"], "Alerts that the webhook has not received yet."),
            ("heartbeat_timestamp_seconds", view["time"], "When these values were taken."),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"tymbal_{name}", description, value)
        for name, value, description in (
            ("read_bytes", source["bytes"], "Bytes read, after decompression."),
            ("hits", source["hits"], "Wire hits read."),
            ("rows", source["rows"], "Rows of event tables read."),
            ("corrupt_words", source["corrupt"], "Corrupt words or lines skipped."),
            ("duplicate_hits", source["duplicates"], "Hits that repeat an earlier hit."),
            ("time_jumps", source["time_jumps"], "Steps back in the time of raw words."),
            ("refused_files", source["refused_files"], "Files or streams that could not be judged."),
            ("between_runs", source["unjudged"], "Hits or rows that arrived while no run was active."),
            ("stray_events", source["strays"], "Events of chambers that the calibration lacks."),
            ("bursts", view["bursts"], "Brief bursts in one channel."),
            ("webhook_dropped", view["webhook_dropped"], "Alerts that were rejected, or did not fit in the queue."),
            ("checkpoint_seconds", view["save_seconds"], "Time that this process has spent on checkpoints."),
        ):
            yield CounterMetricFamily(f"tymbal_{name}", description, value)
        yield InfoMetricFamily(
            "tymbal",
            "The current run and calibration.",
            {"run": view["run"]["name"], "calibration": view["calibration"]["identity"]},
        )
