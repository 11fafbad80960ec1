"""Brings children's work into the checkout, or the checkout's into a worktree.

Start at `merge.py`. `scratch.py` runs a merge's check, and `catching_up.py` goes the other way.
"""
