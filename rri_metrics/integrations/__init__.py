"""One module per outside library: `gymnasium`, `sb3`, `torchrl`, `pettingzoo` and `lightning`.

Only that module imports its library, which you install yourself.
"""
