import json
from dataclasses import replace

import numpy as np
import pytest

from tests.circuits import compute_reference_codes, make_edge_case_circuits, make_random_circuit, make_random_inputs
from tests.limits import limit_memory, simulate_full_disk
from tymbal.circuit import Circuit, Quantisation
from tymbal.hardware.design import load_design, read_vectors

CIRCUIT = make_random_circuit(0)


@pytest.fixture
def model(tmp_path):
    CIRCUIT.save(tmp_path / "my model.tymbal")
    return tmp_path / "my model.tymbal"


def read_leading_vectors(directory, count):
    design = load_design(directory)
    _, words = read_vectors(directory, "inputs", design.inputs).values()
    _, codes = read_vectors(directory, "outputs", design.outputs).values()
    return words[:count], codes[:count]


@pytest.mark.parametrize(
    ("language", "suffix"), [("verilog", "v"), ("vhdl", "vhd"), ("hls", "cpp"), ("c", "c"), ("cmssw", "c")]
)
def test_export_writes_source_test_bench_vectors_and_script(tymbal, model, tmp_path, language, suffix):
    result = tymbal("export", model, "--to", language, "-o", tmp_path / "out", "--json").json
    assert (result["top"], result["interval"]) == ("tymbal_my_model", 1)
    names = {path.name for path in (tmp_path / "out" / language).iterdir()}
    assert names >= {f"tymbal_my_model.{suffix}", "build.sh"}
    assert any(name.startswith("testbench") for name in names)
    assert "`x[10*i + 9 : 10*i]`" in (tmp_path / "out/README.md").read_text()
    assert len(read_leading_vectors(tmp_path / "out", 130)[0]) == 130


def test_shorter_clock_period_increases_latency(tymbal, model, tmp_path):
    slow_clock_result, fast_clock_result = (
        tymbal("export", model, "-o", tmp_path / ns, "--clock-ns", ns, "--json").json for ns in ("100", "3")
    )
    assert slow_clock_result["latency_cycles"] == 1
    assert fast_clock_result["latency_cycles"] > 3


@pytest.mark.parametrize(
    ("option", "expected_ns"),
    [
        ("--clock=360", 1000 / 360),
        ("--clock=40", 25),
        ("--clock=25", 25),
        ("--clock=20 MHz", 50),
        ("--clock=360ns", 360),
        ("--clock-mhz=320", 3.125),
    ],
)
def test_clock_option_sets_period_and_constraint(tymbal, model, tmp_path, option, expected_ns):
    assert tymbal("export", model, "-o", tmp_path / "out", option, "--json").json["clock_ns"] == expected_ns
    constraints = (tmp_path / "out/constraints/tymbal_my_model.xdc").read_text()
    assert f"-period {float(expected_ns)} [get_ports clk]" in constraints


def test_export_rejects_unknown_part_with_examples(tymbal, model, tmp_path):
    outcome = tymbal("export", model, "-o", tmp_path / "out", "--part", "10AX115N2F45E1SG", "--max-levels", 3)
    assert (outcome.status, (tmp_path / "out").exists()) == (2, False)
    assert "xcvu13p-flga2577-2-e (UltraScale+)" in outcome.err


def test_export_with_formats_passes_signed_integers_unchanged(tymbal, tmp_path):
    quantisation = Quantisation(np.array([-8.0, -8.0]), np.ones(2))
    replace(make_edge_case_circuits()["one-gate"], columns=("a", "b"), quantisation=quantisation).save(
        tmp_path / "m.tymbal"
    )
    (tmp_path / "events.csv").write_text("a,b\n-5,0\n-6,0\n100,-128\n")
    arguments = (
        "export",
        tmp_path / "m.tymbal",
        "-o",
        tmp_path / "out",
        "--events",
        tmp_path / "events.csv",
        "--input-format",
        "b=ap_int<8>",
    )
    assert "cannot hold" in tymbal(*arguments, "--output-format", "ap_uint<8>").err
    assert not tymbal(*arguments, "--output-format", "ap_fixed<8,6>").status
    assert read_leading_vectors(tmp_path / "out", 3) == ([0x00B, 0x00A, 0x807], [16, 256 - 12, 16])
    assert [entry["type"] for entry in json.loads((tmp_path / "out/inputs.json").read_text())] == [
        "ap_int<4>",
        "ap_int<8>",
    ]


def test_vectors_start_with_user_events(tymbal, model, tmp_path):
    x = make_random_inputs(CIRCUIT, 9)
    np.save(tmp_path / "events.npy", x)
    assert not tymbal(
        "export", model, "-o", tmp_path / "out", "--events", tmp_path / "events.npy", "--max-events", 5
    ).status
    words, codes = read_leading_vectors(tmp_path / "out", 6)
    assert words == [*(sum(int(value) << 10 * i for i, value in enumerate(row.flat)) for row in x[:5]), 0]
    assert (
        codes[:5]
        == (compute_reference_codes(CIRCUIT, x[:5]) % 2 ** load_design(tmp_path / "out").outputs[1].bits).tolist()
    )


def test_export_selects_and_quantises_table_columns(tymbal, tmp_path):
    quantisation = Quantisation(np.array([-1.0, 0.0]), np.array([0.25, 2.0]))
    replace(make_edge_case_circuits()["one-gate"], columns=("a", "b */"), quantisation=quantisation).save(
        tmp_path / "m.tymbal"
    )
    (tmp_path / "events.csv").write_text("b */,other,a\n7,1,0.3\n")
    assert not tymbal(
        "export", tmp_path / "m.tymbal", "-o", tmp_path / "out", "--events", tmp_path / "events.csv"
    ).status
    assert read_leading_vectors(tmp_path / "out", 1)[0] == [5 | 3 << 4]
    assert json.loads((tmp_path / "out/inputs.json").read_text())[1] == {"column": "b */", "offset": 0, "step": 2}


@pytest.mark.parametrize(
    ("events", "message"), [(np.full((2, 3, 4), 1024), "too large"), (np.zeros((2, 4, 3)), "Transpose")]
)
def test_export_rejects_invalid_events_and_writes_nothing(tymbal, model, tmp_path, events, message):
    np.save(tmp_path / "events.npy", events)
    outcome = tymbal("export", model, "-o", tmp_path / "out", "--events", tmp_path / "events.npy")
    assert outcome.status == 2
    assert "events.npy" in outcome.err
    assert message in outcome.err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "option",
    [
        ("--clock-ns", "0"),
        ("--clock-ns", "nan"),
        ("--part", "x;y"),
        ("--max-levels", "0"),
        ("--clock", "30"),
        ("--clock", "0MHz"),
        ("--clock", "fast"),
        ("--clock", "4", "--clock-ns", "4"),
        ("--clock-mhz", "nan"),
        ("--argmax",),
        ("--part", "LFE5U-25F-6BG256C", "--to", "hls"),
        ("--interface", "axi-stream", "--to", "hls"),
    ],
)
def test_export_rejects_invalid_target(tymbal, model, tmp_path, option):
    assert tymbal("export", model, "-o", tmp_path / "out", *option).status == 2


def test_export_rejects_directory_with_other_model(tymbal, model, tmp_path):
    output_directory = tmp_path / "out"
    for language in ("verilog", "c"):
        assert not tymbal("export", model, "--to", language, "-o", output_directory).status
    assert load_design(output_directory).sources == ("verilog/tymbal_my_model.v",)
    make_random_circuit(1).save(model)
    original_vectors = read_leading_vectors(output_directory, 100)
    outcome = tymbal("export", model, "--to", "c", "-o", output_directory)
    assert (outcome.status, read_leading_vectors(output_directory, 100)) == (2, original_vectors)
    assert "--to verilog" in outcome.err
    assert not tymbal("export", model, "--to", "c", "--to", "verilog", "-o", output_directory).status


def test_export_does_not_replace_user_files(tymbal, model, tmp_path):
    (tmp_path / "README.md").write_text("user content")
    assert tymbal("export", model, "-o", tmp_path).status == 2
    (tmp_path / "design.json").write_text('{"mine": 1}')
    assert tymbal("export", model, "-o", tmp_path).status == 2
    assert (tmp_path / "README.md").read_text() == "user content"
    assert not tymbal("export", model, "-o", tmp_path / "out").status
    for name in ("circuit.tymbal", "inputs.json"):
        (tmp_path / "out" / name).write_bytes(model.read_bytes())
        assert "would replace it" in tymbal("export", tmp_path / "out" / name, "-o", tmp_path / "out").err


def test_failed_export_preserves_inputs_json(tymbal, tmp_path, monkeypatch):
    def fail_rename(source, destination):
        raise OSError("No space left on device")

    output_directory, table_model = tmp_path / "out", tmp_path / "table.tymbal"
    replace(make_edge_case_circuits()["one-gate"], columns=("a", "b")).save(table_model)
    assert not tymbal("export", table_model, "-o", output_directory).status
    monkeypatch.setattr("pathlib.Path.rename", fail_rename)
    assert (
        tymbal("export", table_model, "-o", output_directory).status,
        (output_directory / "inputs.json").exists(),
    ) == (1, True)


def test_export_of_other_model_removes_inputs_json_and_rejects_stale_vitis_run(tymbal, model, tmp_path):
    output_directory, table_model = tmp_path / "out", tmp_path / "table.tymbal"
    replace(make_edge_case_circuits()["one-gate"], columns=("a", "b")).save(table_model)
    assert not tymbal("export", table_model, "-o", output_directory).status
    (output_directory / "vitis").mkdir()
    assert not tymbal("export", table_model, "-o", output_directory, "--seed", 1).status
    outcome = tymbal("export", model, "-o", output_directory)
    assert (outcome.status, (output_directory / "inputs.json").exists()) == (2, True)
    assert "Vitis run of another model" in outcome.err
    (output_directory / "vitis").rmdir()
    assert not tymbal("export", model, "-o", output_directory).status
    assert not (output_directory / "inputs.json").exists()


def test_export_includes_events_of_every_file(tymbal, model, tmp_path):
    for count in (1, 2):
        np.save(tmp_path / f"{count}.npy", np.pad([[count]], ((0, 0), (0, 11))))
    events = ("--events", tmp_path / "1.npy", "--events", tmp_path / "2.npy")
    assert not tymbal("export", model, "-o", tmp_path / "out", *events).status
    assert read_leading_vectors(tmp_path / "out", 3)[0] == [1, 2, 0]


@pytest.mark.parametrize(
    ("input_count", "comparison_count", "message"), [(10**6, 1, "262,144"), (2**14, 5000, "limit")]
)
def test_export_rejects_oversized_vectors(tymbal, model, tmp_path, input_count, comparison_count, message):
    Circuit((input_count,), 16, [0] * comparison_count, range(comparison_count), [], [], [0], [1], 0, [0, 1], 0).save(
        model
    )
    with limit_memory(300):
        outcome = tymbal("export", model, "-o", tmp_path / "out")
    assert outcome.status == 2
    assert message in outcome.err


def test_export_on_full_disk_preserves_previous_export(tymbal, model, tmp_path):
    def read_files():
        return {path: path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()}

    assert not tymbal("export", model, "-o", tmp_path / "out").status
    original_files = read_files()
    with simulate_full_disk():
        assert tymbal("export", model, "-o", tmp_path / "out", "--clock-ns", 3).status == 1
    assert read_files() == original_files


def test_export_keeps_user_files_in_every_subdirectory(tymbal, model, tmp_path):
    directory = tmp_path / "fw"
    assert tymbal("export", model, "-o", directory).status == 0
    user_files = [directory / name for name in ("verilog/pins.xdc", "vectors/mine.hex", "c/notes", "inputs.json")]
    for path in user_files:
        path.parent.mkdir(exist_ok=True)
        path.write_text("user content")
    assert tymbal("export", model, "-o", directory, "--name", "renamed").status == 0
    assert [path.read_text() for path in user_files] == ["user content"] * 4
    names = {path.name for path in (directory / "verilog").iterdir()}
    assert names == {"pins.xdc", "tymbal_renamed.v", "testbench.v", "build.sh"}
    assert "c/build.sh" not in (directory / "README.md").read_text()


def test_export_does_not_overwrite_user_file_of_same_name(tymbal, model, tmp_path):
    assert tymbal("export", model, "-o", tmp_path / "fw").status == 0
    script = tmp_path / "fw/c/build.sh"
    script.parent.mkdir()
    script.write_text("user content")
    outcome = tymbal("export", model, "-o", tmp_path / "fw", "--to", "c")
    assert (outcome.status, list(script.parent.iterdir()), script.read_text()) == (2, [script], "user content")
    assert str(script) in outcome.err
