"""`Scan`: windows that run forward over each key's stream. docs/scan.md says how."""
