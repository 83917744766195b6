"""Prediction from an exported file, with neither PyTorch nor Detectron2."""
