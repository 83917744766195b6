"""The same network on the same parameters, in forms that run faster."""
