"""Predicting video files and live feeds."""
