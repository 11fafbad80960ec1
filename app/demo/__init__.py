"""The demo, and the scripted model and sandbox that it shares with the tests and benchmarks."""
