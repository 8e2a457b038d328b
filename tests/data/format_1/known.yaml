specrun_known_failures: 1
failures:
  - ids:
      - spec.yaml::aborts
    backend: kernels.py
    versions: ==2.6.*
    reason: the worker exited with status 3
  - ids:
      - spec.yaml::raises
    backend: kernels.py
    versions: ==2.6.*
    reason: 'IndexError: index 2 is out of bounds for axis 0 with size 2'
  - ids:
      - spec.yaml::sign
    backend: kernels.py
    versions: ==2.6.*
    reason: 'equal of result: elements differ'
  - ids:
      - spec.yaml::sweep
    backend: kernels.py
    versions: ==2.6.*
    reason: 'accurate of result: elements are outside what the exact rule admits'
