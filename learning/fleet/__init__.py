"""What devices learn together, and what they borrow."""
