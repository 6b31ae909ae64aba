"""What the API server and the Kubeflow operators refuse, although its schema allows it."""
