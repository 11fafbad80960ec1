"""What is done to a git worktree on the disk. All of it blocks, so it runs in a runner's jobs.

`files/` reads and writes folders as raw bytes, and knows nothing of children. `making/` copies the
checkout, and `baseline` records what the copy began with. `work` is what has changed since: start
reading there. `merging/` lands that work, and `removal` takes a last look before it deletes.

Who may use a worktree, and what became of it, is for `launches/worktrees.py` to say.
"""
