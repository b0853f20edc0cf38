"""What is only there for speed: the fused loss, matrix products and faster layers."""
