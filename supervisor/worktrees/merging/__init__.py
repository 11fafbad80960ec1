"""Brings children's work into the checkout, or the checkout's into a worktree. See `merge`."""
