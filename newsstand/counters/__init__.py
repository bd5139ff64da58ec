"""Popularity and co-visitation counters: the table that ranking reads, and its aggregator."""
