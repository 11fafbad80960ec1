"""Turns a call's entries into launch specs, in which all is decided before anything starts.

Start at `submitting.py`. `call_plan.py` plans a whole call, `entry_plan.py` one entry of it, and
`granting.py`, `model_choice.py` and `limiting.py` say what that child may do, run on and spend.
"""
