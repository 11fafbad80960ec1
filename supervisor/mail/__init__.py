"""What a parent is told of its children, and when that wakes it.

Start at `waking.py`, which alone decides when. `reporting.py` turns launch events into
`messages.py`'s words, and `outbox.py` sends them until the parent's session file holds them.
`result_words.py` words a result and a batch's tally.
"""
