"""Checks of emitted Verilog against its model: simulation and formal proof."""
