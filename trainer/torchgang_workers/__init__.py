"""A pod's workers: starting and stopping them, finding out how they have ended, and keeping their files."""
