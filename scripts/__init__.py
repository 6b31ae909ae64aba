"""Tools for those who work on torchgang. None of them ships."""
