"""Pi's own formats and program."""
