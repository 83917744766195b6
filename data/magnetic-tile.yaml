# Magnetic tile surface defects (Huang, Qiu and Yuan), from abin24/Magnetic-tile-defect-datasets.
class_from_folder: true
