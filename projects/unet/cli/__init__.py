"""One module a command, each with `run(args) -> int`. The arguments are in unet_command.py."""
