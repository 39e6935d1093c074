"""Whole jobs, such as a training run or a collection, and the workers that do them."""
