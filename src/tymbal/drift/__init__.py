"""Triggerless drift tubes: raw words to hits, muon stubs and events."""
