"""Runs children for every Pi of one agent folder.

Programs start at `client.py`, and get the types in `data.py`. Readers start at
`service/supervisor.py`, which puts the parts together and hands them out as `core.py`. A model's
call goes from `tool/` through `calls/` and `planning/` to `launches/`, and returns through `mail/`.
"""
