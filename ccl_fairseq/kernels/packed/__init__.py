"""A fairseq Transformer's training pass on a CPU, over its real tokens alone and with C between the products."""
