"""On the car: sources, pairing, position, the store and the run report."""
