"""What must outlive the supervisor: launches, unread mail, leases, spending and good settings.

Start at `records.py`, which is the stored format. `store.py` reads and writes it.
"""
