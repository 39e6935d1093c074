"""Environments written to other contracts: OpenEnv, TextArena and Reasoning Gym."""
