"""The same network on the same parameters, in forms that run faster.

"Tuned" layers are for training and "fused" ones for prediction. "Folded" alone means the 2x2 cells
of folding.py, which have nothing to do with folding BatchNorm into a convolution.
"""
