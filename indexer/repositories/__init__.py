"""Typed access to each kind of stored document, and to the training data."""
