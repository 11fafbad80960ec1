"""Launches that belong together. Nothing here changes a launch.

Start at `steps.py`, for which launches wait for which. `groups.py` makes one launch for each item,
and `handover.py` words the reports that a step is given.
"""
