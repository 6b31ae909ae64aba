"""The pod itself."""
