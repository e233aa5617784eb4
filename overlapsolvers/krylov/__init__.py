"""Krylov methods, one to a file. They are written against ``linalg``, and know no operator."""
