"""Functions that convert result tables to matplotlib figures."""
