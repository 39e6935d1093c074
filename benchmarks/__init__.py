"""Scripts that measure speed and memory beside a peer."""
