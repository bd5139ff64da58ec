"""Candidate retrieval: selecting the articles that ranking scores."""
