"""Firmware from circuits and quantised networks: netlists, emitters, verification, synthesis and vendor reports."""
