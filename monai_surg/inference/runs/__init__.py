"""A trained model on disk: writing it, opening it safely, and export."""
