"""Cannot be applied."""
