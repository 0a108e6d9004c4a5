"""The one evaluator, and the one definition of a worse model."""
