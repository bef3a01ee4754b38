"""Runs the output in every language with third-party compilers and simulators."""

import ctypes
import hashlib
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.circuits import (
    compute_reference_codes,
    make_edge_case_circuits,
    make_formatted_circuit,
    make_layered_circuit,
    make_random_circuit,
)
from tymbal.circuit import Quantisation
from tymbal.hardware.design import load_design, read_vectors
from tymbal.hardware.emit import export_circuit
from tymbal.hardware.settings import FirmwareOptions, FpgaTarget

CIRCUITS = make_edge_case_circuits() | {
    "module": make_random_circuit(1),
    'it\'s "a" $(name); */ é': make_random_circuit(
        2, input_bits=16, comparison_count=40, term_count=90, table_size=300
    ),
    "2 entity": make_random_circuit(3, input_shape=(1,), input_bits=1, comparison_count=3, gate_count=5, max_fan_in=2),
}
# The quantisation gives the masked inputs non-zero values.
OFFSET_CIRCUIT = replace(
    make_layered_circuit(5, [4, 5], table_size=4),
    quantisation=Quantisation(-77.0 * np.arange(12), np.ones(12)),
    columns=[f"a\\{index}\n" for index in range(12)],
)
OPTION_CASES = {
    "outputs": (make_layered_circuit(4, [3]), FirmwareOptions()),
    "argmax-mask": (OFFSET_CIRCUIT, FirmwareOptions(argmax=True, input_mask=True)),
    "layers-mask": (make_layered_circuit(6, [3, 1], input_shape=(1,)), FirmwareOptions(input_mask=True)),
    "formats": (make_formatted_circuit(0), FirmwareOptions(input_mask=True)),
    "stream": (CIRCUITS["one-comparison"], FirmwareOptions(interface="axi-stream")),
    "stream-all": (make_layered_circuit(7, [2], input_bits=5), FirmwareOptions(True, True, "axi-stream")),
}
EMULATOR_HEADER = """#include <any>
namespace hls4mlEmulator {
struct Model {
    virtual void prepare_input(std::any) = 0;
    virtual void predict() = 0;
    virtual void read_result(std::any) = 0;
    virtual ~Model() {}
};
}
"""
TWO_MODELS = """#include <cstdio>
#include <dlfcn.h>
#include "emulator.h"
int main(int, char **paths) {
    hls4mlEmulator::Model *models[2];
    const int x[2] = {15, 0};
    for (int k : {0, 1}) {
        void *library = dlopen(paths[k + 1], RTLD_NOW | RTLD_GLOBAL);
        models[k] = ((hls4mlEmulator::Model * (*)()) dlsym(library, "create_model"))();
        models[k]->prepare_input(x);
    }
    for (auto model : models) model->predict();
    for (auto model : models) { double score; model->read_result(&score); printf("%g ", score); }
}
"""
CALO_SUMMARY = """#include <cstdio>
#include "emulator.cpp"
template <class INPUT, class OUTPUT> void produce() {
    auto model = create_model();
    for (int event = 0; event < 3; event++) {
        INPUT x[2] = {event > 0 ? 15 : 0, event > 1 ? 9 : 0};
        OUTPUT score[1];
        model->prepare_input(x);
        model->predict();
        model->read_result(score);
        printf("%.8f ", score[0].to_double());
    }
    puts("");
}
"""
# The template arguments of L1TCaloSummary in cmssw's L1Trigger/L1TCaloLayer1/plugins/L1TCaloSummary.cc, and what
# each output type holds for the scores -1, 10.5 + 2.5 / 256 and 300.
PRODUCER_RESULTS = {
    "ap_ufixed<10, 10>, ap_fixed<11, 5>": [-1, 10.5, 16 - 1 / 64],
    "ap_uint<10>, ap_ufixed<16, 8>": [0, 10.5 + 2 / 256, 256 - 1 / 256],
    "ap_uint<10>, ap_ufixed<16, 8, AP_RND, AP_SAT, AP_SAT>": [0, 10.5 + 3 / 256, 256 - 1 / 256],
    "ap_uint<10>, ap_ufixed<16, 8, AP_RND_CONV, AP_SAT>": [0, 10.5 + 2 / 256, 256 - 1 / 256],
}


def run_command(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def directories(tmp_path_factory):
    root = tmp_path_factory.mktemp("exports")
    cases = {name: (circuit, FirmwareOptions()) for name, circuit in CIRCUITS.items()} | OPTION_CASES
    for index, (name, (circuit, options)) in enumerate(cases.items()):
        target = FpgaTarget(max_levels=1 + index % 3)
        languages = ["verilog", "vhdl", "c", "cmssw", *([] if options.is_stream else ["hls"])]
        export_circuit(circuit, root / f"it's {index}", languages, name, target, options=options)
    return [root / f"it's {index}" for index in range(len(cases))]


def test_verilog_has_digest_and_no_verilator_warning(directories, require_programs):
    require_programs("verilator")
    for directory in directories:
        design = load_design(directory)
        text = (directory / design.sources[0]).read_text()
        assert hashlib.sha256((directory / "circuit.tymbal").read_bytes()).hexdigest() in text
        assert "`default_nettype none" in text
        assert f"LATENCY = {design.latency_cycles};" in text
        run_command("verilator", "--lint-only", "-Wall", design.sources[0], cwd=directory)


def test_vectors_contain_reference_results_under_masks(directories):
    directory = directories[len(CIRCUITS) + 1]
    design = load_design(directory)
    _, words, masks = read_vectors(directory, "inputs", design.inputs).values()
    _, scores, indices = read_vectors(directory, "outputs", design.outputs).values()
    x = [
        [77 * i if mask >> i & 1 else word >> 10 * i & 1023 for i in range(12)]
        for word, mask in zip(words, masks, strict=True)
    ]
    codes = compute_reference_codes(OFFSET_CIRCUIT, x)
    bits = design.outputs[1].bits // 5
    assert scores == [sum(code % 2**bits << bits * index for index, code in enumerate(row)) for row in codes.tolist()]
    assert indices == codes.argmax(axis=1).tolist()
    assert len(set(masks)) > 50
    assert len(set(indices)) > 1


def test_vectors_contain_reference_codes_and_all_corner_cases(directories):
    for directory, circuit in zip(directories, CIRCUITS.values(), strict=False):
        design = load_design(directory)
        max_value = 2**circuit.input_bits - 1
        valid, words = read_vectors(directory, "inputs", design.inputs).values()
        _, codes = read_vectors(directory, "outputs", design.outputs).values()
        x = np.array(
            [[word >> circuit.input_bits * i & max_value for i in range(circuit.input_count)] for word in words]
        )
        assert codes == (compute_reference_codes(circuit, x) % 2 ** design.outputs[1].bits).tolist()
        assert (x == 0).all(axis=1).any()
        assert (x == max_value).all(axis=1).any()
        assert set(valid) == {0, 1}
        for source, threshold in zip(circuit.compare_input, circuit.compare_threshold, strict=True):
            assert (
                not 0 < threshold <= max_value
                or ((x[:-1, source] == threshold) & (x[1:, source] == threshold - 1)).any()
            )


@pytest.mark.parametrize(
    ("program", "script"), [("iverilog", "verilog/build.sh"), ("ghdl", "vhdl/build.sh"), ("cc", "c/build.sh")]
)
def test_build_script_passes_and_fails_on_wrong_vector(directories, require_programs, tmp_path, program, script):
    require_programs(program)
    for directory in directories:
        assert "PASS" in run_command("sh", directory / script, "icarus")
    export_circuit(CIRCUITS["one-comparison"], tmp_path, ["verilog", "vhdl", "c"])
    vectors = tmp_path / "vectors/outputs.hex"
    vectors.write_text(vectors.read_text().replace("1 0", "1 1", 1))
    result = subprocess.run(["sh", tmp_path / script, "icarus"], capture_output=True, text=True)
    assert result.returncode
    assert "FAIL" in result.stdout + result.stderr


def test_c_function_saturates_oversized_inputs(require_programs, tmp_path):
    require_programs("cc")
    circuit = CIRCUITS["low-bits"]
    export_circuit(circuit, tmp_path, ["c"], "m")
    run_command("cc", "-shared", "-fPIC", "-o", "m.so", "c/tymbal_m.c", cwd=tmp_path)
    function = ctypes.CDLL(str(tmp_path / "m.so")).tymbal_m
    x = np.array([[16, 0], [0, 16], [65532, 256], [4, 9]], np.uint16)
    assert [function(event.ctypes) for event in x] == compute_reference_codes(circuit, x.clip(max=15)).tolist()


def test_c_function_matches_python_on_signed_and_out_of_range_codes(require_programs, tmp_path):
    require_programs("cc")
    circuit = make_formatted_circuit(1)
    export_circuit(circuit, tmp_path, ["c"], "m")
    run_command("cc", "-shared", "-fPIC", "-o", "m.so", "c/tymbal_m.c", cwd=tmp_path)
    function = ctypes.CDLL(str(tmp_path / "m.so")).tymbal_m
    rng = np.random.default_rng(0)
    x = rng.integers(-(2**31), 2**31, (300, 7), np.int32) >> rng.integers(32, size=(300, 7), dtype=np.int32)
    assert [function(event.ctypes) for event in x] == circuit.codes(x / np.exp2([8, 0, 0, -3, 0, 0, 4])).tolist()


def test_verilator_passes_every_test_bench(directories, require_programs, tmp_path):
    """Verilator's runtime is slow to compile, so the first design's build script runs all the test benches."""
    require_programs("verilator", "g++", "make")
    export_circuit(make_random_circuit(4), tmp_path / "a b")
    test_bench = tmp_path / "a b/verilog/testbench.v"
    other_sources, instances = "", ""
    for index, directory in enumerate(directories):
        top = load_design(directory).top
        text = (directory / f"verilog/{top}.v").read_text() + (directory / "verilog/testbench.v").read_text()
        other_sources += text.replace('$readmemh("', f'$readmemh("{directory}/vectors/')
        instances += f"{top}_testbench bench{index}();\n"
    test_bench.write_text(test_bench.read_text().replace("endmodule", instances + "endmodule") + other_sources)
    assert run_command("sh", tmp_path / "a b/verilog/build.sh").count("PASS") == len(directories) + 1
    result_without_vectors = subprocess.run([test_bench.with_suffix("")], cwd=tmp_path, capture_output=True, text=True)
    assert result_without_vectors.returncode
    assert "not in the current directory" in result_without_vectors.stdout


def test_hls_sources_pass_test_benches(directories, require_programs, ap_include_directory, tmp_path):
    """One executable runs all test benches, since AMD's header is slow to compile."""
    require_programs("g++")
    directories = [directory for directory in directories if (directory / "hls").exists()]
    lines, calls = ["#include <ap_int.h>", "#include <stdio.h>", "#include <string.h>", "#include <unistd.h>"], ""
    for index, directory in enumerate(directories):
        sources = (directory / "hls" / name for name in (f"{load_design(directory).top}.cpp", "testbench.cpp"))
        lines += [f"namespace design{index} {{", *(f'#include "{source}"' for source in sources), "}"]
        calls += f'chdir("{directory}/vectors") | design{index}::main() | '
    body = "".join(f"if ({call}) return 1;" for call in calls.split(" | ")[:-1])
    (tmp_path / "all.cpp").write_text("\n".join([*lines, f"int main() {{ {body} }}"]))
    run_command("g++", "-std=c++14", "-w", "-I", ap_include_directory, "all.cpp", cwd=tmp_path)
    assert run_command(tmp_path / "a.out").count("PASS") == len(directories)


@pytest.fixture
def emulator_include_directory(tmp_path, require_programs, monkeypatch):
    require_programs("c++")
    (tmp_path / "include/hls4ml").mkdir(parents=True)
    (tmp_path / "include/hls4ml/emulator.h").write_text(EMULATOR_HEADER)
    monkeypatch.setenv("EMULATOR_EXTRAS", str(tmp_path))
    return tmp_path / "include/hls4ml"


def test_cmssw_models_pass_test_benches(directories, emulator_include_directory):
    for directory in directories:
        assert "PASS" in run_command("sh", directory / "cmssw/build.sh")


@pytest.mark.peer_fault
def test_cmssw_models_with_same_name_share_no_symbols(emulator_include_directory, tmp_path):
    for name in ("one-gate", "saturating"):
        export_circuit(CIRCUITS[name], tmp_path / name, ["cmssw"], "cicada")
        assert "PASS" in run_command("sh", tmp_path / name / "cmssw/build.sh")
    (tmp_path / "both.cpp").write_text(TWO_MODELS)
    run_command("c++", "-std=c++17", "-I", emulator_include_directory, "both.cpp", "-ldl", cwd=tmp_path)
    libraries = [tmp_path / name / "cmssw/tymbal_cicada.so" for name in ("one-gate", "saturating")]
    assert run_command(tmp_path / "a.out", *libraries).split() == ["4", "10"]


def test_cmssw_model_accepts_types_of_every_producer(emulator_include_directory, ap_include_directory, tmp_path):
    """The circuit has 4-bit inputs. The model must accept both the producers' 10-bit types and 4-bit types."""
    expected = PRODUCER_RESULTS | {"ap_uint<4>, ap_ufixed<16, 8>": PRODUCER_RESULTS["ap_uint<10>, ap_ufixed<16, 8>"]}
    circuit = replace(CIRCUITS["saturating"], output_table=[-512, 5381, 300 * 512], fraction_bits=9)
    export_circuit(circuit, tmp_path / "a", ["cmssw"])
    calls = "".join(f"produce<{types}>();" for types in expected)
    (tmp_path / "producer.cpp").write_text(CALO_SUMMARY + f"int main() {{ {calls} }}")
    includes = ("-I", emulator_include_directory, "-I", ap_include_directory, "-I", "a/cmssw")
    run_command("c++", "-std=c++17", "-w", *includes, "producer.cpp", cwd=tmp_path)
    lines = run_command(tmp_path / "a.out").splitlines()
    assert [list(map(float, line.split())) for line in lines] == list(expected.values())


def test_vhdl_design_compiles_as_vhdl_93(directories, require_programs, tmp_path):
    require_programs("ghdl")
    run_command(
        "ghdl", "-a", "--std=93", *(next(directory.glob("vhdl/tymbal*.vhd")) for directory in directories), cwd=tmp_path
    )


def test_reset_clears_valid_flags_in_pipeline(require_programs, tmp_path):
    require_programs("iverilog")
    design = export_circuit(make_random_circuit(4), tmp_path, target=FpgaTarget(max_levels=3))
    (tmp_path / "reset.v").write_text("""module bench; reg clk = 0, rst; wire valid; integer cycle;
        tymbal dut(.clk(clk), .rst(rst), .in_valid(1'b1), .x(120'b0), .out_valid(valid));
        initial for (cycle = 0; cycle < 30; cycle = cycle + 1) begin
            rst = cycle == 14; #1 clk = 1; #1 clk = 0; $write(valid);
        end endmodule""")
    run_command("iverilog", "-s", "bench", "reset.v", "verilog/tymbal.v", cwd=tmp_path)
    startup_cycles = "0" * (design.latency_cycles - 1)
    assert run_command(tmp_path / "a.out") == startup_cycles.ljust(14, "1") + "0" + startup_cycles.ljust(15, "1")


@pytest.mark.parametrize(
    ("program", "script"), [("iverilog", "verilog/build.sh"), ("ghdl", "vhdl/build.sh"), ("cc", "c/build.sh")]
)
def test_build_script_fails_on_truncated_or_missing_vectors(require_programs, tmp_path, program, script):
    require_programs(program)
    export_circuit(CIRCUITS["one-gate"], tmp_path, ["verilog", "vhdl", "c"])
    for corrupt_file in (lambda path: path.write_text("".join(path.read_text().splitlines(True)[:5])), Path.unlink):
        for path in (tmp_path / "vectors").iterdir():
            corrupt_file(path)
        result = subprocess.run(["sh", tmp_path / script, "icarus"], capture_output=True, text=True)
        assert result.returncode
        assert "PASS" not in result.stdout
