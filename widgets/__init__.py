"""Widgets take plain data and post messages; they hold no client."""
