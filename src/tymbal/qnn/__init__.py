"""QKeras and HGQ networks, through hls4ml and alkaid. Runs in its own environments, as `python -m tymbal.qnn`."""
