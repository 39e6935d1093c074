"""Changing the adapter: the warm start and GRPO."""
