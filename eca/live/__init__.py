"""The live path: installing rules in Postgres, detecting in its history, and running actions."""
