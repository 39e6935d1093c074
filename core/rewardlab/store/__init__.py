"""The run folder: the names of its files, and writing, tailing and indexing them."""
