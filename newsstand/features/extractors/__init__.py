"""One extractor per feature group. Each returns shape (column_count, candidate_count).

The registry names the columns. The arithmetic is compiled, because for a list's few candidates a
NumPy operation costs more to start than to run.
"""
