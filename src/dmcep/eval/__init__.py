"""What one model loses against another, and when that makes it worse."""
