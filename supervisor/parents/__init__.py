"""Pi sessions as parents: which are connected, and which children are theirs.

Start at `pis.py`. `leaving.py` and `orphans.py` say what becomes of children whose Pi goes.
"""
