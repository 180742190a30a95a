"""Runs `quiesce soak` under faults, and checks that nothing is damaged and nothing grows."""
