"""Ways to drive the operators. They know nothing of what is inside one."""
