"""Runs in every pod as PID 1: starts the workers of all pods together, and stops them together.

A ConfigMap holds no directories, so the files' prefixes stand for them. docs/architecture.md has the map.
"""
