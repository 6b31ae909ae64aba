"""Pods cannot find each other."""
