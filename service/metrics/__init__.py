"""Prometheus metrics, summed over the processes of a server."""
