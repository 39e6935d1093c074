"""Using a run's model: on a file, in a chat, behind OpenAI's API, and as plain weights."""
