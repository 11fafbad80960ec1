"""The demo, and the scripted model and throw-away folders that tests and benchmarks use too.

Start at `run.py`. `story.py` is what `model.py` says in it.
"""
