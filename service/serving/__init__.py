"""The use cases that the API, the console and the command line share. No Flask."""
