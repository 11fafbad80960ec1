"""Folders as they are on the disk: `listing` finds their files, `snapshots` makes a tree of them,
`trees` compares and merges those, and `landing` writes one back. Only `filters` has git's view.
"""
