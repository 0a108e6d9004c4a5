"""Board identity, power mode and telemetry."""
