"""Loss, label assignment and the one training loop."""
