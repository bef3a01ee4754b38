"""Networks of two-input gates in torch: gates, wiring, the fused kernel and the training loop."""
