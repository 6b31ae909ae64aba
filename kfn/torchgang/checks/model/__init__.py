"""What the manifests say will happen, worked out once for all the rules."""
