"""All that knows how an agent program is started and spoken to.

Start at `interface.py`, which is all that a launch asks of a program, and `events.py`, which is all
that it hears. `pi/` is the driver for Pi. Every child has a Pi session file, whatever its program,
so reading that (`entries.py`, `provider_errors.py`) and our three tools (`child_tools.py`) are
shared.
"""
