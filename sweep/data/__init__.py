"""The rows that runs train on: users' tables, generated tasks, and the scoring of their splits."""
