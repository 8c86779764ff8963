"""What a device can be trusted with, and how it computes."""
