"""Folders as they are on the disk, as raw bytes. Only `filters.py` has git's view of a file.

Start at `listing.py`, which finds their files. `snapshots.py` makes a tree of those, `trees.py`
compares and merges trees, and `landing.py` writes one back.
"""
