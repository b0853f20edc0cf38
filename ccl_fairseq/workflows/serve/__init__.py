"""`ccl serve`."""
