"""The console's screens, their panes and its dialogs. Unlike widgets, these may hold a client.

Start at `main.py`, which lays out the panes. `child_pane.py` has the actions on one child.
"""
