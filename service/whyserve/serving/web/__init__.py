"""What the HTTP sides of the three services share."""
