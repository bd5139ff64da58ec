"""Backup and restore, in one archive format for both stores."""
