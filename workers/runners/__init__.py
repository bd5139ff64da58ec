"""The job runners: the embedded process and Celery."""
