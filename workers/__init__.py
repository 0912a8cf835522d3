"""Every process that someone starts."""
