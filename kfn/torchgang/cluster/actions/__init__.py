"""What the commands do on a cluster."""
