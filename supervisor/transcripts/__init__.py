"""Session files as people read them.

Start at `blocks.py`, which is what a reader sees. `transcript.py` finds those in a file of any
size.
"""
