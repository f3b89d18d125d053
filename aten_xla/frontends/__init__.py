"""Ways to run the generated ops. None of them knows a single op."""
