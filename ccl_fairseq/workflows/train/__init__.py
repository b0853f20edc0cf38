"""`ccl train`: from corpora to a scored model, in steps that can each be called alone. `job` joins them."""
