"""Resource and timing figures: from Yosys, from the vendor flow and from vendor reports."""
