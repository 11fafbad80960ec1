"""Makes a worktree in which a child sees what it would in the checkout. Start with `making`."""
