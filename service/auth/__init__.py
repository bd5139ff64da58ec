"""Authentication of API keys and user tokens, rate limits and signatures."""
