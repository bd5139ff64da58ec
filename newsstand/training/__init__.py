"""Training of a generation's models. This is the only package that imports torch."""
