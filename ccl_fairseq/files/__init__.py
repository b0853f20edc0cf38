"""Reading users' files, and writing outputs whole or not at all."""
