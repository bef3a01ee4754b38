"""Reconstruction: hits to clusters, stubs and events, and the figures of merit of stubs."""
