"""What runs the network. Only these parts of `inference` import PyTorch."""
