"""Parsing of WordPress's export files and REST API responses."""
