"""Cross-validation, ablations, data planning, comparison and blind ranking."""
