"""Session files as people read them."""
