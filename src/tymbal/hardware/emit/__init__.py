"""Writes design directories: from a circuit, from an alkaid program, or from existing Verilog."""

from tymbal.hardware.emit.circuit import export_circuit
from tymbal.hardware.emit.directory import export_verilog
from tymbal.hardware.emit.network import NetworkModule, emit_network_module, export_network

__all__ = ["NetworkModule", "emit_network_module", "export_circuit", "export_network", "export_verilog"]
