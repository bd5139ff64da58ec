"""Background jobs, their embedded and Celery runners, backups and diagnostics."""
