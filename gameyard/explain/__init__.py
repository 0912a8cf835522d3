"""Puts the state of fleets, servers and the control plane into words. It does no I/O."""
