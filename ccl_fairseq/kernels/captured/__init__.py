"""The captured step's parts: batches in a few fixed shapes, and a Transformer that compiles as one graph."""
