"""The console's stylesheets, one a screen."""
