"""What `eca check` and `eca explain` say of rules: warnings, and how they will run."""
