"""`make gpu-check`: all that must be seen on a real GPU, most important first, in eight minutes.

Each part runs in a process of its own, since a kernel that goes wrong can spoil a context or hang.
"""
