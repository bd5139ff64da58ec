"""The pipelines that join retrieval, ranking and re-ranking."""
