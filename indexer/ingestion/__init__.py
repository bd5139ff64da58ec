"""Imports from files, datasets and syndication feeds into the store."""
