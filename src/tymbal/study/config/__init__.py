"""The configuration of the study: its settings classes, presets and model names."""
