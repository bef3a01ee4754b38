"""Published data sets: their manifest, and verified downloads."""
