"""The experiments of the study. Each module computes the tables of one workflow target."""
