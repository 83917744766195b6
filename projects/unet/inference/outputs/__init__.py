"""What `unet predict` writes.

A new kind of file needs a writer in writers.py, a `Kind` in folder.py, a call in ../files.py and in
../streaming.py, and its flag in unet_command.py and cli/predict.py.
"""
