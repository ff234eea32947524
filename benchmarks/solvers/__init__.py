"""The calls that are timed.

Each takes a ``Problem``, a ``Clock`` and its settings, does the measured work inside ``with clock``, and returns a
``Solution``. Centring and changes of memory order are measured; unpacking a result is not.
"""
