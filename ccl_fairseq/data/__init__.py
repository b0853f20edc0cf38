"""From users' corpora to training files."""
