"""The compression passes, and the search that runs them."""
