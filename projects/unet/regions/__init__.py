"""Connected regions of a class: counting and matching them. No PyTorch."""
