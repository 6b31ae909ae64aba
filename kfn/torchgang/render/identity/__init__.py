"""A run's two names: the experiment and the revision."""
