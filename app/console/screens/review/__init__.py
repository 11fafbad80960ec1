"""The review screen. Start at `screen.py`.

`subject.py` says whose work is shown, `reading.py` fetches it, `state.py` knows what it is compared
with, and `sections.py` lays it out.
"""
