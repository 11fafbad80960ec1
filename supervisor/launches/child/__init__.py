"""Follows one process of a child through its driver's events, and judges what came of it.

Start at `lifecycle.py`, the pure machine with every phase and timer. `child.py` runs it and
`asks.py` on a live session, and `replay.py` on a session file. `outcome.py` judges the facts.
"""
