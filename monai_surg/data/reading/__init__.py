"""What the layouts' readers share: pairing files, naming classes and joining data sets."""
