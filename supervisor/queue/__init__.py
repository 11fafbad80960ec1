"""What keeps a launch from starting. Nothing here changes a launch.

Start at `slots.py`, which shares out slots under the `limits.py` of the moment. `model_slots.py`
and `budgets.py` count across parents and calls. `outages.py` judges a provider's error, and
`providers.py` holds launches back until it has passed.
"""
