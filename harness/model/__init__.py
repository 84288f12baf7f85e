"""What every layer shares: the plan, the options, verdicts, events and results."""
