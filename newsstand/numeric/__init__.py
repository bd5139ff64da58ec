"""Array types and helpers, the NumPy and torch backends, and runtime switches."""
