"""Allocation requests: their form, their validation, and the way to other clusters."""
