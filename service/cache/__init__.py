"""What a serving process holds in memory and refreshes in the background."""
