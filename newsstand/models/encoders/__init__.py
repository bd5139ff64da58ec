"""Article encoders: from text to dense vectors."""
