"""Readers for record files, syndication feeds and public datasets."""
