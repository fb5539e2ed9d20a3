"""Options and stages that several tasks share."""
