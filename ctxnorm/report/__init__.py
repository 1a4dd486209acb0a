"""What every result shares: its class, its folder, its text and page, and the look of figures."""
