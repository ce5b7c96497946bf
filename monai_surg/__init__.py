"""Segment anatomy in laparoscopic video from a few outlined frames, with MONAI."""

__version__ = "0.1.0"
