"""What is timed. Each function imports what it needs, because peers run in an environment of their own."""
