"""The ways in which an image is shown to the network, and its logits brought back."""
