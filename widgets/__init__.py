"""Widgets take plain data and post messages; they hold no client.

Start at `child_list.py` for the rows, or `block_view.py` for transcripts and diffs, which
`pager.py` moves through and `layout.py` turns into lines. Outside text goes through `plain.py`.
"""
