"""Pure decisions: a snapshot and a time in, actions and a next look out."""
