"""What a child may be: definitions, tools and models."""
