"""Loading a model and its adapter; the forward pass and its caches. Nothing here knows of text."""
