"""From a case and a backend to a `Result`: the steps that ordinary cases and sweeps share."""
