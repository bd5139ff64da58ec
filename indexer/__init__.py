"""Persistence: the store interfaces, their backends, repositories and ingestion."""
