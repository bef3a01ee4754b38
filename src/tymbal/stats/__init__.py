"""Figures of merit for scores, and their uncertainties."""
