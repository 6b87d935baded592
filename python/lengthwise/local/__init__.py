"""Models in this process, with no server. Import the names from `lengthwise`."""
