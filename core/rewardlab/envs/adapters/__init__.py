"""Environments written to other contracts, one module or folder for each kind."""
