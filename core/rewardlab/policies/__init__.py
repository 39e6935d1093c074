"""Whatever can answer a turn: scripts, functions, commands and language models."""
