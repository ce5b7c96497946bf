"""What the layouts' readers share: pairing files, naming classes and finding patients."""
