"""From a chat to tokens and back, and the sampler between. Nothing here knows of episodes."""
