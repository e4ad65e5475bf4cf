"""Deciding when a pod or a node that is asked to go may go. See docs/drains.md."""
