"""Testing an environment or a run: check, audit and verify."""
