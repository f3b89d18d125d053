"""torch's own op tests, run on the lazy device against eager."""
