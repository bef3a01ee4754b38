"""Bounded feature maps, whose means over a batch the monitor and the diagnosis test."""
