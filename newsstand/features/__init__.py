"""The ranking features, and the matrix that the blends score."""
