"""A file of prompts, with reward functions and tools, as an environment."""
