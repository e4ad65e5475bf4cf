"""What the controller tells the commands, in one ConfigMap beside its Lease."""
