"""Offline evaluation of rankers on an interaction log, in time order."""
