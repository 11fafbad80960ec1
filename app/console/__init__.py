"""The console and the file viewer.

Start at `app.py`. `feed.py` keeps `board.py`, the picture of all children, in step with the
supervisor, and `screens/` shows it. `hosting.py` runs the supervisor inside the console.
"""
