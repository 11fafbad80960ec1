"""Has the operating system confine a child's commands. Each command starts this anew.

Start at `paths.py`, which says where a child may write. `confine.py` enforces that, with
`mounts.py` on Linux and `seatbelt.py` on a Mac.
"""
