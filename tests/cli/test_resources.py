import pytest


def test_resources_json_has_null_for_absent_values(tymbal, data):
    cost = tymbal("resources", data / "reports/dnd_vivado_synth.rpt", "--json").json
    assert [cost[key] for key in ("tool", "lut", "ff", "dsp", "bram")] == ["vivado", 31277, 4555, 0, 0.5]
    assert [cost[key] for key in ("latency_cycles", "interval", "clock_ns", "meets_timing")] == [None] * 4


def test_resources_reports_timing_violation(tymbal, data):
    assert "MISSES ITS CLOCK" in tymbal("resources", data / "reports/clgn_lt6_csynth.rpt").out
    assert "no timing violation" in tymbal("resources", data / "reports/lgn_lt2_csynth.rpt").out


@pytest.mark.peer_fault
@pytest.mark.parametrize(
    ("text", "message"),
    [(None, "no such file"), ("", "empty"), ("INFO: Killed\n", "not a report"), ("<profile><Report", "truncated")],
)
def test_resources_rejects_missing_or_invalid_report(tymbal, tmp_path, text, message):
    if text is not None:
        (tmp_path / "top_csynth.rpt").write_text(text)
    outcome = tymbal("resources", tmp_path / "top_csynth.rpt", "--json")
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err
