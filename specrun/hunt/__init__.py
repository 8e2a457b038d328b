"""Finding wrong results that nobody wrote a case for.

`cases` draws them: programs from the ops' samplers (`programs`), from fused `patterns` or from a user's tests
(`variations`), with the `sizes` and `data` at which faults live. The `guide` learns which of them are worth running.
`hunting` runs them in rounds, and `triage` confirms, shrinks and groups what fails, leaving out what is `known`.
"""
