"""Features: the costly part that is cached, and the cheap part derived on the device."""
