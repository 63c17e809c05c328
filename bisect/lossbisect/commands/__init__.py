"""The commands: each sets up a session, and composes the stages of `investigation`."""
