"""Scores by frame, by patient and overall."""
