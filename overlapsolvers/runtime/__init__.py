"""Threads, the communication worker and the overlap models. Start reading at ``engine.py``."""
