"""The fault suite. docs/reliability.md says what it checks and how to run it."""
