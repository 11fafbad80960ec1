"""The socket, its protocol and who hosts it."""
