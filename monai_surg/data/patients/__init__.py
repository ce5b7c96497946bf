"""Whose each file is, and on which side of the split: the rule for names, the roster, its table, and splits."""
