"""The hybrid reconstruction: macro-cells, two small networks, and one mean-timer equation."""
