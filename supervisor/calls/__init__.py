"""Reads the arguments of a `subagent` call, however a model has spelled them.

Start at `parsing.py`, which gives typed entries. `faults.py` words the refusal of a bad call,
and `differences.py` says how the call that it shows differs from that one.
"""
