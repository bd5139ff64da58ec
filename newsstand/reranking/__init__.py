"""Re-ranking: score adjustments, de-duplication, exploration, editorial rules and ad slots."""
