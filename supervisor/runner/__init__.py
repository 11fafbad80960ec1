"""The process that does, inside a client's own confinement, what the supervisor decides.

A client starts one runner, and the runner forks once for each job. So children and git inherit
that client's sandbox, umask and limits, whoever started the supervisor.
"""
