"""What parents and children share of Pi: its program, its profile and its session files.

Start at `session_file.py` and `messages.py` for the formats, or `profile.py` for what a child
inherits. Speaking to a child's Pi is for `drivers/pi/`.
"""
