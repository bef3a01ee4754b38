"""Decoding: bytes to 64-bit words, and words to time-ordered slices of hits and firmware stubs."""
