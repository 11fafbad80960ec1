"""The socket, who hosts it, and the carrying out of each request.

Start at `supervisor.py`, which hands a request to `from_pi.py` or `from_human.py`. `server.py` puts
it on the socket, and `host.py` in a process or a thread.
"""
