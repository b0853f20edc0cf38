"""`ccl report`: the paper's analyses of a user's own runs, as one page."""
