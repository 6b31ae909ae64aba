"""What the launcher, torchgang_loop and the CLI must agree on. Private, and only Python 3.9's standard library."""
