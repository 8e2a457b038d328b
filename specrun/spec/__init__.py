"""From YAML, through the schema and the matrix, to cases."""
