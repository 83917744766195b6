"""Files in and out: images, text, whole-or-nothing writes. No PyTorch."""
