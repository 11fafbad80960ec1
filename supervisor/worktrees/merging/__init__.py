"""Brings children's work into the checkout or onto a branch, or the checkout's into a worktree.

Start at `merge.py`, which has `to_checkout.py` or `to_branch.py` take the work. `series.py` plans
commits, and `committing.py` makes them in the worktree of `scratch.py`, where a check and
`pull_request.py` run too. `catching_up.py` goes the other way.
"""
