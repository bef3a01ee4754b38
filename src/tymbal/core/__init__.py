"""Errors, seeds, logging, array types, settings, device selection, and atomic and versioned files."""
