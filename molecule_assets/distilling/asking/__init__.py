"""Asking teachers: what is still wanted, what it may cost, sending it, and the journal that keeps the replies."""
