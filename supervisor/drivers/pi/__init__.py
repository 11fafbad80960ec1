"""The driver for Pi.

Start at `driver.py`. `command_line.py` and `flags.py` plan a process, `pool.py` starts it or has
one ready, and `session.py` speaks to it, in the records of `wire.py`. Its other end is
`extension/child.ts`.
"""
