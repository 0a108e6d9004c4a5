"""All that differs between camera frames and ultrasonic B-scans."""
