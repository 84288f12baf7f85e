"""One attempt of one notebook. This code runs in a fork of the agent."""
