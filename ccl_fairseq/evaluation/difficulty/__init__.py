"""Each sentence's losses under a trained model, their table, and scores by difficulty."""
