"""Users' data: validated once, then reached only through a few operations."""
