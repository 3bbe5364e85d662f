"""The hop from the gateway to a runner: jobs out, and lines of JSON back."""
