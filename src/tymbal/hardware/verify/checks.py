"""Runs every check that applies to a design directory."""

from pathlib import Path
from typing import Any

from tymbal.core.progress import log
from tymbal.hardware.design import CIRCUIT_FILE, load_design
from tymbal.hardware.verify.proof import list_components, prove_design
from tymbal.hardware.verify.simulation import simulate_design


def verify_design(directory: Path, prove: bool = True) -> dict[str, Any]:
    """Simulate the design in `directory`. With `prove`, also prove it equivalent to its circuit, if it has one.

    Return the number of vectors `simulated`, the components `proved`, and those `only_simulated`.
    """
    log.info("simulating the RTL")
    vector_count = simulate_design(directory)
    has_circuit = (directory / CIRCUIT_FILE).exists()
    proved_components: tuple[str, ...] = ()
    if prove and has_circuit:
        log.info("proving the RTL equivalent to the circuit")
        proved_components = prove_design(directory)
    options = load_design(directory).options
    components = [*(list_components(options) if has_circuit else ["logic"]), "pipeline"]
    components += ["stream interface"] * options.is_stream
    unproved_components = [component for component in components if component not in proved_components]
    return {"simulated": vector_count, "proved": list(proved_components), "only_simulated": unproved_components}
