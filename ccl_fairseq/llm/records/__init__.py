"""From users' records to token ids."""
