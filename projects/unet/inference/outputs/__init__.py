"""What `unet predict` writes. A new kind of file gets a writer, and a name in folder.py."""
