"""What every layer shares: errors, settings, options, the plan and results."""
