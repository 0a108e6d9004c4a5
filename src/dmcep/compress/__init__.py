"""The compression steps, and the ladder that runs them."""
