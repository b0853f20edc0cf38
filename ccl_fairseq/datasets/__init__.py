"""The fairseq datasets that the tasks load."""
