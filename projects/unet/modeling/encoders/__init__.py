"""Encoders that take the place of the UNet's own contracting path.

Any timm model works by its name, with no code: one with stages as a TimmEncoder, and a plain ViT as
the Transformer of the coarsest level. Another kind needs TimmEncoder's interface, and
backbone.py, segmentor.py and fast/swapping.py must know its class.
"""
