"""Camera frames of track."""
