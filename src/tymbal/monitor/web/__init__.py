"""The live page, its controls and the Prometheus metrics."""
