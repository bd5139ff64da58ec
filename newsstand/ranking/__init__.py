"""Ordering candidates: predictors, and the boosted trees that blend them."""
