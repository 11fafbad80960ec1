"""A reviewer as the last part of a child's finishing. Start at `rounds.py`.

`work.py` finds what the child has done, `wording.py` tells the reviewer and the child, and
`verdicts.py` reads what the reviewer gives.
"""
