"""The schedulers that drive operators over sections, and the choice among them."""
