"""A git worktree for each isolated child."""
