"""Times each feature against a baseline in the same run. See docs/performance.md."""
