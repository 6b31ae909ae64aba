"""Work is lost."""
