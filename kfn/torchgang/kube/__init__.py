"""Any Kubernetes object as plain data. Nothing here runs a program or knows of a Run."""
