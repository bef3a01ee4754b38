"""The `compact` student: a weighted count of comparisons and small gates, each chosen by its gain per LUT."""
