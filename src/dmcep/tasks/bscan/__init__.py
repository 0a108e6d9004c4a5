"""Ultrasonic B-scans."""
