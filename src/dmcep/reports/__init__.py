"""Tables, charts and pages. All markup is in `templates`, which escape what they are given."""
