"""What is on the cluster: revisions, their pods, queues and status. It changes nothing."""
