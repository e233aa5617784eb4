"""What carries messages between ranks.

``transfers.py`` says what is to be moved, and declares `Transport`. ``mpi.py`` is the real transport, and
``emulated.py`` wraps one in the delays of a `Link`.
"""
