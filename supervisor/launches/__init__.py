"""The launch service, which alone changes a launch.

Start at `live_launch.py`, which decides the fate of one launch, and `records.py`, which stores and
publishes each change. `service.py` is what the rest of the supervisor calls: `intake.py` turns its
specs into records, and `waiting.py` and `admission.py` let them start. `child/` follows one
process. `worktrees.py` owns the records of worktrees, and `rows.py` has the views that clients get.
"""
