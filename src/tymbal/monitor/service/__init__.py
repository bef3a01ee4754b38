"""The monitoring service: its main loop, its state directory, and its alarms, runs and controls."""
