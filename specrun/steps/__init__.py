"""Finding the first wrong step of a program, on the backend's own intermediate values.

`graph` cuts regions out of a program, `bench` runs and judges them, and `search` and `narrowing` choose which.
`account` puts a finding into words, and `task` is what a worker is asked to do. `opening` spells out the steps that
hide others.
"""
