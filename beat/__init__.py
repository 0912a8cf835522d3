"""The periodic schedule. Everything on it is idempotent, so any number of beats run side by side."""
