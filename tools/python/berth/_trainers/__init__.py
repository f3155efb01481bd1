"""Berth inside the training loops of other libraries. None of them is imported here."""
