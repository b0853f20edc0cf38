"""`ccl compare`: training several methods at equal cost, and testing their differences."""
