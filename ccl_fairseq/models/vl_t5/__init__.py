"""VL-T5 (Cho et al., 2021): transformers' T5, with an image's regions after the source."""
