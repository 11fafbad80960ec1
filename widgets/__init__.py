"""Widgets take snapshots and post messages; they hold no client."""
