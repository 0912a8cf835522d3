"""What the SDK's calls do to a GameServer. No I/O."""
