"""Checks objects against the strict schemas of Kubernetes and of the custom resources."""
