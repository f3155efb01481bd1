"""What `berth.compile` and `berth.function` return, and the work of each call."""
