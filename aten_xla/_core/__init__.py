"""Values, ops and their registry: what generated code and every front end share."""
