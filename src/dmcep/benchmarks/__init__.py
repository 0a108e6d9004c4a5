"""The one evaluator, and timing."""
