"""`newsstand demo`: a temporary installation with simulated users and a front page."""
