"""The loop that plays episodes, and the policies that answer it."""
