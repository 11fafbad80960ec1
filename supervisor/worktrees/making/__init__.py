"""Makes a worktree in which a child sees what it would in the checkout.

Start at `making.py`. `copy.py` brings the files, then `dependencies.py` and `included.py` the
ignored ones that a child needs, and `set_up.py` runs the project's own script.
"""
