"""Measurements, on real Pi and in real terminals. `scripts/bench` runs them."""
