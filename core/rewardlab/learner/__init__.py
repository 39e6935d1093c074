"""Log-probabilities, gradients and the optimiser, on one device or several."""
