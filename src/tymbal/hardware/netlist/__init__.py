"""The bit-level netlist: its construction, its mapping to LUTs and its pipelining."""
