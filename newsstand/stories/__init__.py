"""Online detection of duplicates and stories. It needs no trained model and no language setting."""
