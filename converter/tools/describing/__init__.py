"""What a file says of itself, and what we say of it: metadata, `inspect` and the report."""
