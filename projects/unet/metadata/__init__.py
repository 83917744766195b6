"""What a model remembers of its data, and how an image is made to fit that. No PyTorch."""
