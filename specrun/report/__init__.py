"""Results as terminal text, JSON lines, JUnit XML and HTML."""
