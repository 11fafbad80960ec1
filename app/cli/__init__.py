"""The `pi-subagents-tui` command. Only the commands that draw a screen import Textual."""
