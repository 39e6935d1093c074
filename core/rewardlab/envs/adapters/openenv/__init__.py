"""OpenEnv classes and servers, and our environments served as OpenEnv."""
