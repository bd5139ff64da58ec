"""Ranking metrics, and the statistics that compare them."""
