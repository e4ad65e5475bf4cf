"""Nodes with real kubelets, inside a user namespace. README.md says how they are built."""
