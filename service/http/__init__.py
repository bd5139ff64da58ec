"""HTTP infrastructure that the API and the console share."""
