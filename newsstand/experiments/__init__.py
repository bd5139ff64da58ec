"""A/B tests: variant assignment, sessionization, and the online metrics of the paper."""
