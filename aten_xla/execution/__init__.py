"""One graph form and its executor, shared by every front end."""
