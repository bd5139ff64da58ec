"""The entry points: HTTP API, web console and command line."""
