"""Whatever can answer a turn: scripts, functions, commands, endpoints and language models."""
