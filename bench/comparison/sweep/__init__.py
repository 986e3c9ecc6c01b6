"""bench/sweep: every GPU operation, at drawn sizes, against every peer."""
