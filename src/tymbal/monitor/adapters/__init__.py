"""Adapters from the data of a detector to `EventBatch`. No other part of the monitor knows a detector."""
