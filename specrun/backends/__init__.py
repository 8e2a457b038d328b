"""The `Backend` protocol, and one framework to a module or folder, each imported only when it is chosen."""
