"""One parent: its calls, its queue and its mail."""
