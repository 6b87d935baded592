"""Tables: those that `lengthwise run` reads and writes, and Arrow's columns."""
