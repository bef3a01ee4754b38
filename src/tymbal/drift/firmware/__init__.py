"""The hybrid reconstruction of one chamber as an Amaranth design, clocked once a bunch crossing (BX)."""
