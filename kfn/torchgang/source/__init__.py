"""The user's source directory: which files travel, and how they are packed."""
