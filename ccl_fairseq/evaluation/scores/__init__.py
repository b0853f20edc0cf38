"""BLEU, chrF and COMET of users' files, and tests of significance."""
