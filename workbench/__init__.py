"""What `make reproduce` runs. It belongs to the checkout, and is not part of the installed package."""
