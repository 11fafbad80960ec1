"""The console and the file viewer."""
