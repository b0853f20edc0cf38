"""The method, on torch alone. Equation numbers are the paper's; docs/method.md has them all."""
