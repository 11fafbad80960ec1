"""The `subagent` tool, as a parent's model calls it.

Start at `actions.py`. `status.py` has the waits, and `replies.py` the words of the answers.
"""
