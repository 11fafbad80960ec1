"""Runs children for every Pi of one agent folder. Programs start at `client.Client`."""
