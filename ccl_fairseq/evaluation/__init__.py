"""From trained models to figures that can be published."""
