"""Number formats as data: rounding, bit patterns, ULPs, error bounds, modes and traits."""
