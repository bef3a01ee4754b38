"""The integer circuit: structure, file format, simplification and evaluation. Numba is imported on first use."""

from tymbal.circuit.form import Circuit, load
from tymbal.circuit.inputs import Quantisation
from tymbal.circuit.simplification import simplify
from tymbal.circuit.structure import MAX_FAN_IN, UNUSED

__all__ = ["MAX_FAN_IN", "UNUSED", "Circuit", "Quantisation", "load", "simplify"]
