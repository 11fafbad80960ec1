"""The `pi-subagents-tui` command. Only the commands that draw a screen import Textual.

Start at `main.py`, which lists them all. Related commands share a file, and `output.py` is how all
of them speak.
"""
