"""The process that does, inside a client's own confinement, what the supervisor decides.

A client starts one runner, and the runner forks once for each job. So children and git inherit that
client's sandbox, umask and limits, whoever started the supervisor.

Start at `jobs.py`, which is all that it can be asked. `work.py` does a job, and `registry.py` and
`remote.py` are the supervisor's end.
"""
