"""Types and definitions that every other part shares."""
