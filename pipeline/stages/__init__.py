"""One stage for each agent, and what they have in common."""
