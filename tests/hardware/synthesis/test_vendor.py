import os
import shutil

import numpy as np
import pytest
from alkaid.trace import FVArray, trace

from tests.circuits import make_edge_case_circuits, make_random_circuit
from tymbal.core.atomic import MANIFEST_FILE
from tymbal.core.errors import InputError, TymbalError
from tymbal.hardware.emit import export_circuit, export_network
from tymbal.hardware.settings import FpgaTarget, VitisSettings
from tymbal.hardware.synthesis.vendor import measure_vendor_cost, prepare_vendor_run, read_vendor_cost

LOCAL_SETTINGS = VitisSettings(local=True)


@pytest.fixture
def design(tmp_path):
    directory = tmp_path / "my 'design' $HOME"
    export_circuit(
        make_random_circuit(0), directory, ["verilog", "hls"], "a [b] $c", FpgaTarget(5, "xcvu13p-flga2577-2-e")
    )
    return directory


@pytest.mark.peer_fault
@pytest.mark.parametrize("commands", [["vitis_hls"], ["vitis-run"], ["vitis-run", "vitis_hls"]])
def test_both_vitis_commands_run_every_step_for_target(design, install_vendor_mocks, commands):
    step_log = install_vendor_mocks(*commands, "vivado")
    cost = measure_vendor_cost(design, design / "vitis", LOCAL_SETTINGS)
    assert step_log.read_text().split()[0] == commands[0]
    steps = [step for step in step_log.read_text().split() if step in ("csim", "csynth", "cosim", "synth", "route")]
    assert steps == ["csim", "csynth", "cosim", "synth"]
    estimate = cost["hls_estimate"]
    assert (estimate["tool"], estimate["version"], estimate["lut"]) == ("vitis", "2025.1", 333)
    assert (estimate["part"], estimate["clock_ns"], estimate["meets_timing"]) == ("xcvu13p-flga2577-2-e", 5, True)


def test_hls_design_reports_vivado_resources_and_timing(design, install_vendor_mocks):
    """The mock estimates 333 LUTs within the clock period, and synthesises 111 LUTs with a negative slack."""
    install_vendor_mocks("vitis-run", "vivado")
    cost = measure_vendor_cost(design, design / "vitis", LOCAL_SETTINGS)
    assert (cost["tool"], cost["lut"], cost["ff"], cost["bram_kbit"]) == ("vivado", 111, 20, 36)
    assert (cost["slack_ns"], cost["meets_timing"], cost["routed"]) == (-0.25, False, False)
    assert (cost["latency_cycles"], cost["interval"]) == (5, 1)
    assert cost["checks"] == ["C simulation", "co-simulation"]


def test_combinational_circuit_keeps_its_clock_port_in_hls(tmp_path, install_vendor_mocks, monkeypatch):
    step_log = install_vendor_mocks("vitis-run", "vivado")
    monkeypatch.setenv("VENDOR_LATENCY", "0")
    export_circuit(make_edge_case_circuits()["one-gate"], tmp_path / "design", ["hls"])
    cost = measure_vendor_cost(tmp_path / "design", tmp_path / "run", LOCAL_SETTINGS)
    assert "clock_on_ap_clk" in step_log.read_text().split()
    assert cost["latency_cycles"] == 1


def test_hls_project_without_clock_port_gets_virtual_clock(design, install_vendor_mocks, monkeypatch):
    """An hls4ml project sets no minimum latency."""
    step_log = install_vendor_mocks("vitis-run", "vivado")
    monkeypatch.setenv("VENDOR_LATENCY", "0")
    source = design / "hls/tymbal_a_b_c.cpp"
    source.write_text(source.read_text().replace("#pragma HLS LATENCY", "//"))
    cost = measure_vendor_cost(design, design / "vitis", LOCAL_SETTINGS)
    assert "virtual_clock" in step_log.read_text().split()
    assert (cost["latency_cycles"], cost["clock_ns"], cost["meets_timing"]) == (0, 5, False)


def test_c_simulation_finds_sources_and_vectors(design, install_vendor_mocks, monkeypatch):
    install_vendor_mocks("vitis-run", "vivado")
    monkeypatch.setenv("VENDOR_COMPILE", "1")
    measure_vendor_cost(design, design / "vitis", LOCAL_SETTINGS)
    assert "PASS" in (design / "vitis/run.log").read_text()


def test_place_and_route_reports_routed_cost(design, install_vendor_mocks):
    step_log = install_vendor_mocks("vitis-run", "vivado")
    cost = measure_vendor_cost(
        design, design / "vitis", VitisSettings(local=True, cosimulate=False, place_and_route=True)
    )
    assert "route" in step_log.read_text().split()
    assert "cosim" not in step_log.read_text().split()
    assert (cost["lut"], cost["vivado"]["lut"], cost["vivado"]["meets_timing"]) == (111, 111, False)
    assert cost["hls_estimate"]["estimated_clock_ns"] < cost["clock_ns"]
    assert cost["meets_timing"] is False


def test_design_without_hls_runs_only_vivado(tmp_path, install_vendor_mocks):
    step_log = install_vendor_mocks("vivado")
    design = export_circuit(make_random_circuit(0), tmp_path / "design")
    cost = measure_vendor_cost(tmp_path / "design", tmp_path / "work", LOCAL_SETTINGS)
    assert (cost["tool"], cost["lut"], cost["latency_cycles"]) == ("vivado", 111, design.latency_cycles)
    assert "route" not in step_log.read_text().split()


def test_vitis_builds_hls4ml_project_of_network(tmp_path, install_vendor_mocks):
    """As in hls4ml, build_prj.tcl reads the project name from project.tcl and its steps from build_opt.tcl."""
    step_log = install_vendor_mocks("vitis-run", "vivado")
    project = tmp_path / "hls4ml"
    project.mkdir()
    (project / "project.tcl").write_text('variable project_name\nset project_name "net"\n')
    (project / "build_prj.tcl").write_text(
        "source project.tcl; source build_opt.tcl; open_project ${project_name}_prj; set_top $project_name\n"
        "open_solution solution1; set_part theirs; create_clock -period 4; csynth_design; if {$opt(cosim)} cosim_design"
    )
    symbols = FVArray.from_kif(*np.array([[0, 0], [2, 2], [0, 0]]))
    trace(symbols, symbols[:1] + symbols[1:]).save(tmp_path / "alir.json")
    export_network(
        tmp_path / "alir.json", np.array([[1, 3]]), np.array([4]), tmp_path / "a", "a", FpgaTarget(), project
    )
    cost = measure_vendor_cost(tmp_path / "a", tmp_path / "work", LOCAL_SETTINGS)
    assert (cost["tool"], cost["hls_estimate"]["part"], cost["hls_estimate"]["meets_timing"]) == (
        "vivado",
        "theirs",
        False,
    )
    assert "cosim" in step_log.read_text().split()


def test_image_runs_through_apptainer(design, install_vendor_mocks, tmp_path):
    install_vendor_mocks("vitis-run", "vivado")
    apptainer = tmp_path / "bin/apptainer"
    apptainer.write_text('#!/bin/sh\nprintf "%s\\n" "$@" > arguments\nshift 6\nexec "$@"\n')
    apptainer.chmod(0o755)
    (tmp_path / "my image.sif").touch()
    cost = measure_vendor_cost(design, design / "vitis", VitisSettings(os.path.relpath(tmp_path / "my image.sif")))
    arguments = (design / "vitis/arguments").read_text().splitlines()
    assert (arguments[0], cost["lut"]) == ("exec", 111)
    assert (tmp_path / "my image.sif").samefile(design / "vitis" / arguments[5])


@pytest.mark.peer_fault
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("killed", "killed"),
        ("no report", "no complete report"),
        ("cut off", "no complete report"),
        ("cosim", "did not pass"),
    ],
)
def test_failed_run_raises_even_after_successful_run(design, install_vendor_mocks, monkeypatch, fault, message):
    install_vendor_mocks("vitis-run", "vivado")
    measure_vendor_cost(design, design / "vitis", LOCAL_SETTINGS)
    monkeypatch.setenv("VENDOR_FAULT", fault)
    with pytest.raises(TymbalError, match=message):
        measure_vendor_cost(design, design / "vitis", LOCAL_SETTINGS)


def test_synth_command_runs_vitis_and_keeps_readable_project(tymbal, install_vendor_mocks, tmp_path):
    install_vendor_mocks("vitis-run", "vivado")
    make_random_circuit(0).save(tmp_path / "model")
    cost = tymbal("synth", tmp_path / "model", "--tool", "vitis", "--no-prove", "-o", tmp_path / "out", "--json").json
    assert (cost["tool"], cost["lut"], cost["proved"]) == ("vivado", 111, [])
    assert "gates" in cost["only_simulated"]
    assert tymbal("resources", tmp_path / "out", "--json").json == cost["hls_estimate"]


def test_read_vendor_cost_rejects_unfinished_run(design):
    prepare_vendor_run(design, design / "vitis", LOCAL_SETTINGS)
    with pytest.raises(TymbalError, match="killed"):
        read_vendor_cost(design / "vitis", LOCAL_SETTINGS)


def test_synth_command_names_remedy_if_vitis_is_missing(tymbal, design, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", "")
    outcome = tymbal("synth", design / "circuit.tymbal", "--tool", "vitis", "-o", tmp_path / "out")
    assert (outcome.status, (tmp_path / "out").exists()) == (2, False)
    assert "settings64" in outcome.err


def test_missing_vivado_or_image_is_detected_before_hls(design, install_vendor_mocks):
    step_log = install_vendor_mocks("vitis-run")
    with pytest.raises(InputError, match="Vivado is not on the PATH"):
        measure_vendor_cost(design, design / "vitis", LOCAL_SETTINGS)
    with pytest.raises(InputError, match="no such image"):
        measure_vendor_cost(design, design / "vitis", VitisSettings("absent.sif"))
    assert not step_log.exists()


@pytest.mark.parametrize("has_manifest", [True, False])
def test_second_run_keeps_user_files_and_removes_old_reports(design, install_vendor_mocks, has_manifest):
    install_vendor_mocks("vitis-run", "vivado")
    run_directory = design / "vitis"
    measure_vendor_cost(design, run_directory, LOCAL_SETTINGS)
    user_files = [run_directory / name for name in ("pins.xdc", "hls/directives.tcl", "vectors/mine.hex")]
    for path in user_files:
        path.write_text("user content")
    if not has_manifest:
        (run_directory / MANIFEST_FILE).unlink()
    shutil.copytree(run_directory / "hls/tymbal_a_b_c_prj", design / "hls/tymbal_a_b_c_prj")
    prepare_vendor_run(design, run_directory, LOCAL_SETTINGS)
    assert [path.read_text() for path in user_files] == ["user content"] * 3
    assert [*run_directory.rglob("*.rpt"), *run_directory.rglob("*.xml"), *run_directory.glob("finished")] == []


def test_prepare_vendor_run_rejects_user_script_of_same_name(design):
    (design / "vitis").mkdir()
    (design / "vitis/run.sh").write_text("user content")
    with pytest.raises(InputError, match="did not write"):
        prepare_vendor_run(design, design / "vitis", LOCAL_SETTINGS)
    assert (design / "vitis/run.sh").read_text() == "user content"
