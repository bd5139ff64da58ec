"""Implementations of the storage interfaces."""
