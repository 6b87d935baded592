"""How the wheel is made."""
