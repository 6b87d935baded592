"""`lengthwise.map`: a module as it is, over a list of items."""
