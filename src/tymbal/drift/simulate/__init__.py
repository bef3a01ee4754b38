"""Simulation of cosmic runs, healthy or faulty, as raw words with their truth."""
