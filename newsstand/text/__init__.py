"""Tokenization, the vocabulary and hashed TF-IDF."""
