"""The sizes disagree."""
