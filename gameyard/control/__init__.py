"""One pass over one object: read the roster, ask a planner, make its conditional writes."""
