"""The steps that deal with the user's code and its requirements."""
