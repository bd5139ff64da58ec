"""The background jobs, as plain functions."""
