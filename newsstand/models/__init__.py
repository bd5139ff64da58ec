"""Model inference and serialization, without torch."""
