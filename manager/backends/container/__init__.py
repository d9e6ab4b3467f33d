"""What a job needs in a container, whether Docker or Kubernetes runs it."""
