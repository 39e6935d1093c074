"""Whole jobs: training runs, collections, their workers, and the checks on them."""
