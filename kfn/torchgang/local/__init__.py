"""Runs rendered manifests as processes on this machine, so that a local run tests what would be applied."""
