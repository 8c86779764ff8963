"""Ray, and the long-lived actors that each own a device."""
