"""Calorimeter images: readers and writers, the simulated sample, and the teacher."""
