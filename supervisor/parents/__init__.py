"""Pi sessions as parents: their calls become launch specs, and launch events become their mail."""
