"""A user's profile and state, and the update that applies events to them."""
