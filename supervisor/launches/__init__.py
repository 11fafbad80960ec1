"""Launches, from their submission to their sweep. The rest of the supervisor uses `service`."""
