"""What a child may be: its definition, tools, restrictions and model.

Start at `definition.py`, which is one agent's file, and `catalog.py`, which finds them all.
`planning/` applies these to a call.
"""
