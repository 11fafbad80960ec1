"""Why a child or a batch was slow, or dear. Nothing here changes or keeps anything.

Start at `gathering.py`, which collects the records. `reading.py` goes through a session file,
`phases.py` says what each moment was spent on, and `accounts.py` adds it all up.
"""
