"""Data-quality monitoring: adapters, calibration, statistical tests, alarms, the service and its page."""
