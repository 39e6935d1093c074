"""The `Env` contract, and the environments that come with Reward Lab."""
