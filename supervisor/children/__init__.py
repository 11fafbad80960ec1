"""One launch, from its process to its result."""
